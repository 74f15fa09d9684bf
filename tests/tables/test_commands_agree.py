"""Every ordinary variant of a file gives the same rows in every command, or the same error."""

import csv
import gzip
import io
import json
import re
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest

from streambn import Estimator, Network, learn_network, train_classifier
from streambn.errors import StreambnError
from streambn.learners.schema.conversion import convert_table

NOTES = ["plain", 'a "b", c', "two\nlines", "", "Köln", '5"', "C:\\temp\\"]
ROWS = [
    {"plan": ["basic", "pro", "basic", None][index % 4], "note": NOTES[index % 7], "churn": index % 3 == 0}
    for index in range(60)
]
NETWORK = Network({"plan": ["basic", "pro"], "churn": ["false", "true"]}, edges=[("churn", "plan")])


def format_csv(rows=ROWS, **options):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), **{"lineterminator": "\n"} | options)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def format_json(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in rows)


def format_parquet(rows=ROWS, **options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, **options)
    return file.getvalue()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory if len(files) > 1 else directory / name


def format_export(template, format_value, header="plan\tnote\tchurn"):
    """Write each row with `template`, whose fields are the row's number and its formatted values."""
    lines = (template.format(number, *map(format_value, row.values())) for number, row in enumerate(ROWS, 1))
    return "\n".join([header, *lines, ""])


def format_postgresql_value(value):
    text = {None: r"\N", True: "t", False: "f"}.get(value)
    return text or value.replace("\\", "\\\\").replace("\n", r"\n")


def format_mysql_value(value):
    return {None: r"\N", True: "1", False: "0"}.get(value) or re.sub(r"[\\,\n]", r"\\\g<0>", value)


def format_r_value(value):
    return {None: "NA", True: "TRUE", False: "FALSE"}.get(value) or '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def partition_rows(name, format_rows):
    return {
        f"plan={plan or '__HIVE_DEFAULT_PARTITION__'}/{name}": format_rows(
            [{"note": row["note"], "churn": row["churn"]} for row in ROWS if row["plan"] == plan]
        )
        for plan in ("basic", "pro", None)
    }


CSV = format_csv()
VARIANTS = {
    "csv": {"a.csv": CSV},
    "quoted": {"a.csv": format_csv(quoting=csv.QUOTE_ALL)},
    "excel": {"a.csv": "\ufeffsep=;\r\n" + format_csv(delimiter=";", lineterminator="\r\n")},
    "tabs": {"a.tsv.gz": gzip.compress(format_csv(delimiter="\t").encode())},
    "bars without a last line break": {"a.txt": format_csv(delimiter="|").rstrip()},
    "titles": {"a.csv": "Report\n\nTotal:,60,\n,,\n" + CSV},
    "blank rows": {"a.csv": CSV.replace("True\n", "True\n\n,,\n")},
    "concatenated": {"a.csv": format_csv(ROWS[:9]) + "\ufeff" + format_csv(ROWS[9:], quoting=csv.QUOTE_ALL)},
    "spaces": {"a.csv": format_csv(quoting=csv.QUOTE_ALL).replace('","', '" , "')},
    "pandas index": {"a.csv": format_csv([{"": index} | row for index, row in enumerate(ROWS)])},
    "json": {"a.jsonl": format_json()},
    "json without nulls": {"a.jsonl": format_json([{k: v for k, v in r.items() if v is not None} for r in ROWS])},
    "parquet": {"a.parquet": format_parquet(row_group_size=25)},
    "postgresql": {"a.tsv": format_export("{1}\t{2}\t{3}", format_postgresql_value)},
    "mysql": {"a.csv": format_export("{1},{2},{3}", format_mysql_value, "plan,note,churn")},
    "spark": {"a.csv": format_export("{1},{2},{3}", format_r_value, "plan,note,churn")},
    "r row names": {"a.tsv": format_export('"{}"\t{}\t{}\t{}', format_r_value, '"plan"\t"note"\t"churn"')},
    "r defaults": {"a.txt": format_export('"{}" {} {} {}', format_r_value, '"plan" "note" "churn"')},
    "separator after rows": {"a.csv": re.sub("(True|False)\n", r"\1,\n", CSV)},
    "separator after header": {"a.csv": CSV.replace("churn\n", "churn,\n")},
    "totals": {"a.csv": CSV + "Total:,,20\n,,\n"},
    "nul hole in csv": {"a.csv": "\0" * 300_000 + CSV},
    "nul hole in json": {"a.log": "\0" * 100 + format_json()},
    "partitioned csv": partition_rows("0.csv", format_csv),
    "partitioned json": partition_rows("0.jsonl", format_json),
    "partitioned parquet": partition_rows("0.parquet", format_parquet),
    "part without a key": {
        "0.jsonl": format_json([{"note": "plain", "churn": row["churn"]} for row in ROWS if not row["plan"]]),
        "1.jsonl": format_json([row for row in ROWS if row["plan"]]),
    },
    "mixed directory": {
        "1.csv": format_csv([{name.upper(): row[name] for name in reversed(row)} for row in ROWS[:20]]),
        "2.jsonl": format_json(ROWS[20:40]),
        "3.parquet": format_parquet(ROWS[40:]),
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_the_same_rows_in_every_command(variant, tmp_path):
    source = write_files(tmp_path, VARIANTS[variant])
    estimator = Estimator(NETWORK)
    estimator.add_events(source)
    counts = Counter((row["churn"], row["plan"]) for row in ROWS)
    assert estimator.event_count == len(ROWS)
    for churn, cpd in zip((False, True), estimator.get_model().get_cpd("plan").T, strict=True):
        assert cpd[0] == pytest.approx(counts[churn, "basic"] / (counts[churn, "basic"] + counts[churn, "pro"]))
    model = estimator.get_model()
    assert sorted(model.get_log_probabilities(source)) == sorted(model.get_log_probabilities(ROWS))

    network = learn_network(source, output=tmp_path / "draft.toml")
    assert f"60 of {len(ROWS)} rows" in (tmp_path / "draft.toml").read_text()
    states = {name.lower(): states for name, states in network.states.items()}
    assert (sorted(states), states["plan"]) == (["churn", "note", "plan"], ("basic", "pro", "(other)", "(missing)"))
    assert len(states["churn"]) == 3

    table = convert_table(source)
    assert (table.row_count, table.invalid_row_count) == (len(ROWS), 0)
    plans = table.require_column("plan").factorize()
    labels = table.require_column("churn").factorize()
    keys = zip(labels.indices, plans.indices, strict=True)
    assert Counter((labels.keys[i] in ("true", "t", 1), [*plans.keys, None][j]) for i, j in keys) == counts


PLAIN_ROWS = "basic,true\npro,false\nbasic,false\n" * 10
FAULTY_FILES = {
    "reordered header": ({"a.csv": f"plan,churn\n{PLAIN_ROWS}churn,plan\ntrue,pro\n"}, "line 32: This header has"),
    "undecodable": ({"a.csv": f"plan,churn\n{PLAIN_ROWS}é,true\n".encode("cp1252")}, "line 32: .* not valid utf-8"),
    "truncated": ({"a.csv.gz": gzip.compress(CSV.encode())[:-9]}, "is truncated"),
    "delta": ({"0.csv": CSV, "_delta_log/0.json": "{}"}, "is a Delta table"),
    "iceberg": ({"t/data/0.csv": CSV, "t/metadata/v1.metadata.json": "{}"}, "t is an Iceberg table"),
    "arff": ({"a.arff": f"% Plans\n\n@RELATION a\n@attribute plan {{basic,pro}}\n@data\n{PLAIN_ROWS}"}, "ARFF"),
    "incomplete parquet": ({"a.parquet": format_parquet()[:-9]}, "not a complete Parquet file"),
}
COMMANDS = {
    "fit": lambda source: Estimator(NETWORK).add_events(source),
    "learn": learn_network,
    "train": lambda source: train_classifier("naive-bayes", source, "churn"),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("variant", FAULTY_FILES)
def test_faulty_file_gives_the_same_error_in_every_command(variant, command, tmp_path):
    files, message = FAULTY_FILES[variant]
    with pytest.raises(StreambnError, match=message):
        COMMANDS[command](write_files(tmp_path, files))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("pro,true,x\n", "field count is 3"),
        ('"pro,true\n', "no quote closes it"),
        ('"pro,true\nbasic,true\npro",true\n', "spans 3 lines"),
    ],
)
def test_invalid_row_is_reported_by_every_command(lines, reason, command, tmp_path, caplog):
    source = write_files(tmp_path, {"a.csv": f"plan,churn\n{PLAIN_ROWS}{lines}{PLAIN_ROWS}"})
    try:
        COMMANDS[command](source)
        report = caplog.text
    except StreambnError as error:
        report = str(error)
    assert re.search(f"line 32: .*{reason}", report)


@pytest.mark.parametrize(("duplicates", "row_count"), [(None, None), ("skip", 930), ("count", 1830)])
def test_extended_copy_follows_one_rule_in_every_command(duplicates, row_count, tmp_path):
    text = "plan,churn\n" + PLAIN_ROWS * 30
    directory = write_files(tmp_path / "in", {"a.csv": text, "b.csv.gz": gzip.compress((text + PLAIN_ROWS).encode())})

    def count_learned_rows():
        learn_network(directory, output=tmp_path / "draft.toml", duplicates=duplicates)
        return int(re.search("of (.*) rows", (tmp_path / "draft.toml").read_text())[1].replace(",", ""))

    def count_trained_rows(tables):
        return train_classifier("naive-bayes", tables, "churn", duplicates=duplicates).report.row_count

    files = sorted(directory.iterdir())
    for count_rows in (count_learned_rows, lambda: count_trained_rows(directory), lambda: count_trained_rows(files)):
        if duplicates:
            assert count_rows() == row_count
        else:
            with pytest.raises(StreambnError, match=r"Held, not counted: .*b\.csv\.gz"):
                count_rows()
