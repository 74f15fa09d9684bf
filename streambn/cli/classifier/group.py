"""`streambn classifier`."""

import click

from streambn.cli.classifier.predict import run_predict
from streambn.cli.classifier.train import run_train
from streambn.cli.classifier.worker import run_worker


@click.group("classifier", commands=[run_train, run_worker, run_predict])
def run_classifier() -> None:
    """Train a classifier on tables that stay at their sites, and apply it."""
