"""A network learned from a sample, with the notes that explain it to the person who edits it."""

from collections.abc import Sequence
from dataclasses import dataclass

from streambn.errors import EventError
from streambn.network_learning.arcs import learn_arcs
from streambn.network_learning.encoding import describe_omissions, infer_variables, match_variables
from streambn.network_learning.learning_options import LearnOptions
from streambn.network_learning.sample import Sample
from streambn.networks.formats.toml import format_toml
from streambn.networks.network import Network


@dataclass
class Draft:
    """`omissions` maps each column, time feature or arc that was left out to the reason.

    `losses` has the target's held-out log loss for each structure, if there was a choice.
    """

    network: Network
    structure: str
    losses: dict[str, float]
    row_count: int
    sampled_row_count: int
    omissions: dict[str, str]
    variable_comments: dict[str, str]

    def describe_losses(self) -> list[str]:
        losses = ", ".join(
            f"{name} {self.losses[name]:.4f}" for name in sorted(self.losses, key=self.losses.__getitem__)
        )
        return [f"Log loss on held-out rows: {losses}."] if losses else []

    def format_toml(self) -> str:
        comments = [
            f"Learned from {self.sampled_row_count:,} of {self.row_count:,} rows, with the structure {self.structure}.",
            *self.describe_losses(),
            "Edit the states and parents as you see fit. `streambn fit` or a coordinator then learns the CPDs.",
        ]
        if self.omissions:
            comments += ["", *describe_omissions(self.omissions)]
        return format_toml(self.network, None, comments, self.variable_comments)


def create_draft(sample: Sample, options: LearnOptions, unobserved: Sequence[str]) -> Draft:
    """Learn a network from `sample`."""
    if options.start is None:
        sample.check_names([*options.include, *options.exclude, *options.categorical, *unobserved])
    if not sample.row_count:
        raise EventError("The input has no rows.")
    sampled_row_count = sample.compact_rows()
    if options.start is None:
        encoded = infer_variables(sample, options, unobserved)
    else:
        encoded = match_variables(sample, options.start, options.target, unobserved)
    arcs = learn_arcs(encoded, options)
    return Draft(
        arcs.network,
        arcs.structure,
        arcs.losses,
        sample.row_count,
        sampled_row_count,
        encoded.omissions | arcs.omissions,
        encoded.variable_comments,
    )
