from xml.etree import ElementTree

from streambn import Client, Coordinator, Model, Network, load_network

NETWORK = Network({"<b>": ["$1 to $2", "<i>"], "road": ["dry", "wet"]}, edges=[("<b>", "road")])


def read_rows(answer):
    return [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(answer._repr_html_())[1:]]


def test_networks_and_models_display_as_a_graph_unless_it_is_too_large():
    image = ElementTree.fromstring(Model(NETWORK, [0.5] * 6)._repr_svg_())
    assert [element.text for element in image.findall(".//{*}text")] == ["<b>", "road"]
    assert load_network("munin")._repr_svg_() is None


async def test_answers_display_as_tables_with_names_as_text():
    async with Coordinator(NETWORK, bind="tcp://127.0.0.1:0") as coordinator, Client(coordinator.endpoint) as client:
        posterior_rows = read_rows(await client.get_posterior("<b>"))
        assert [row[:2] for row in posterior_rows] == [["state", "probability"], ["$1 to $2", "0.5"], ["<i>", "0.5"]]
        assert [row[0] for row in read_rows(await client.get_probability({"road": "wet"}))] == ["probability", "0.5"]
        assert read_rows(await client.get_most_probable(["<b>"])) == [["variable", "state"], ["<b>", "$1 to $2"]]
