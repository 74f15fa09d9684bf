import json

from streambn import load_model, load_network


def format_log(month, statuses):
    events = (
        {
            "id": f"{month}-{index}",
            "time": f"2024-{month:02}-{index % 7 + 1:02}T{index % 24:02}:00:00Z",
            "request": {"status": statuses[index % 2], "seconds": index * 0.37 * month if index % 10 else None},
        }
        for index in range(100)
    )
    return "".join(json.dumps(event) + "\n" for event in events)


def test_network_learned_from_a_pipe_accepts_later_events(workspace):
    result = workspace.run("network", "learn", "-", "-o", "log.toml", input=format_log(1, [200, 404]))
    assert result.stdout.splitlines()[-1].startswith("Wrote log.toml from 100 of 100 rows: 4 variables")
    assert "# Left out 'id': it looks like an identifier" in (workspace.directory / "log.toml").read_text()
    workspace.run("fit", "log.toml", "-", "-o", "model.toml", input=format_log(2, [200, 500]))
    model = load_model(workspace.directory / "model.toml")
    assert round(model.get_probability({"request_status": "(other)"}), 9) == 0.5
    assert round(model.get_probability({"request_seconds": "(missing)"}), 9) == 0.1


def test_options_reach_the_learner(workspace):
    rows = "".join(f"{index % 2};{index % 40};é;{index % 3}\n" for index in range(200))
    (workspace.directory / "rows.txt").write_text(f"label;zip;a,b;c\n{rows}", encoding="cp1252")
    options = [
        "--target",
        "Label",
        "--structure",
        "naive-bayes",
        "--categorical",
        "zip",
        "--max-states",
        "40",
        "--encoding",
        "cp1252",
    ]
    summary = workspace.get_json("network", "learn", "rows.txt", "-o", "n.toml", "--exclude", '"a,b",c', *options)
    assert (summary["structure"], summary["row_count"], summary["left_out"]) == ("naive-bayes", 200, {})
    network = load_network(workspace.directory / "n.toml")
    assert (network.parents, network.state_counts) == ({"label": (), "zip": ("label",)}, (3, 41))


def test_edited_draft_is_improved_in_place_and_backed_up(workspace):
    rows = "".join(f"{index % 2},{index % 2},{index % 3}\n" for index in range(200))
    (workspace.directory / "rows.csv").write_text(f"a,b,c\n{rows}")
    text = "[variables.a]\nstates = [0, 1]\n[variables.b]\nstates = [0, 1]\n"
    text += '[variables.c]\nstates = [0, 1, 2]\nparents = ["a"]\n'
    (workspace.directory / "n.toml").write_text(text)
    options = ["--start", "n.toml", "--forbid-arc", "a", "b", "--require-arc", "b", "c", "--score", "bic"]
    summary = workspace.get_json("network", "learn", "rows.csv", "-o", "n.toml", "--max-parents", "2", *options)
    assert (summary["added_arcs"], summary["removed_arcs"]) == ([["b", "a"], ["b", "c"]], [["a", "c"]])
    assert (workspace.directory / "n.backup-1.toml").read_text() == text
