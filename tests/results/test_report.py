"""The report says what the certificates say, and nothing in a file can turn into markup."""

import base64
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.utils.optionals import HAS_MATPLOTLIB

from qiskit_smoothcert import Certificates, NoisySimulator, SmoothedClassifier
from qiskit_smoothcert.__main__ import main
from qiskit_smoothcert._results import figures
from tests.classifiers import at_radius, threshold
from tests.devices import encoded_ansatz, rated_line

X, Y = at_radius(3, -3, 3, 0, 0.3), [1, 0, 0, 1, 1]
"""At a tolerance of one sigma, two are right and covered, and one is wrong and covered."""
PLAIN_TAGS = {
    *"html head meta title style body h1 h2 section p ul li pre dl dt dd div".split(),  # noqa: SIM905
    *"table thead tbody tr th td figure img figcaption details summary".split(),  # noqa: SIM905
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.images, self.tables = [], "", [], []
        self.feed(path.read_text("utf-8"))
        assert set(self.tags) <= PLAIN_TAGS

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not any(name == "href" or name.startswith("on") for name, _ in attributes)
        if tag == "img":
            source = dict(attributes)["src"].removeprefix("data:image/png;base64,")
            self.images.append(base64.b64decode(source, validate=True))
        elif tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("th", "td"):
            self.tables[-1][-1].append("")

    def handle_data(self, data):
        self.text += data + " "
        if self.lasttag in ("th", "td") and data.strip():
            self.tables[-1][-1][-1] += data


@pytest.fixture
def report(tmp_path):
    def written(certificates, y=None, *, drawn=False):
        path = tmp_path / "report.html"
        if drawn:
            certificates.save_report(path, y)
        else:
            with HAS_MATPLOTLIB.disable_locally():
                certificates.save_report(path, y)
        return Page(path)

    return written


@pytest.fixture
def curves(monkeypatch):
    """The axes of each accuracy curve that is drawn."""
    drawn, draw = [], figures.accuracy_curve
    monkeypatch.setattr(figures, "accuracy_curve", lambda *given: drawn.append(draw(*given)))
    return drawn


@pytest.fixture(scope="module")
def decided():
    return threshold(sigma=0.1).certify(X, tolerance=0.1)


def test_the_verdict_counts_what_is_right_and_covered(decided, report, curves):
    page = report(decided, Y, drawn=True)
    assert "For 3 of 5 inputs" in page.text
    assert "errors of up to 0.1 rad, of either sign, on 1 weight." in page.text
    assert "Right and certified: 2 of 5 (40%). Certified but wrong: 1." in page.text
    assert "population" not in page.text
    assert "stops early" in page.text
    assert all(note in page.text for note in decided.covers_error(0.1).notes)
    assert [row[2] for row in page.tables[0][:4]] == ["right", "yes", "yes", "no"]
    assert not curves
    assert page.tables[0][0] == ["input", "label", "right", "status", "draws"]
    assert "1 qubit and 1 weight" in page.text
    assert "5 inputs with 1 feature" in page.text
    assert "which no hardware gives" in page.text


def test_a_run_without_a_goal_has_its_curve_and_names_the_limit_of_its_draws(report, curves):
    result = threshold(sigma=0.1).certify(at_radius(8, -8, 1.5, 0), num_samples=500)
    page = report(result, [1, 1, 1, 1], drawn=True)
    assert "All 500 draws agreed for 2 results" in page.text
    assert [image[1:4] for image in page.images] == [b"PNG"]
    assert not curves[0].collections
    sizes, shares = curves[0].lines[0].get_data()
    assert (shares[0], sizes[-1]) == (0.5, pytest.approx(result.largest_error()[0]))


def test_a_title_stays_text_and_its_page_can_be_replaced(decided, tmp_path):
    for title in ("<b>First</b>", "Tumours, by <i>"):
        decided.save_report(path := tmp_path / "report.html", title=title)
    assert Page(path).text.count("Tumours, by <i>") == 2


def test_the_ceilings_stand_beside_the_published_rates(report):
    circuit, readout = encoded_ansatz(2, reps=1)
    simulator = NoisySimulator(rated_line(2, sx=3e-4, rzz=2e-3))
    options = {"noise_on": "calibration", "sampler": simulator, "theta": [0.1] * 4, "sigma": 0.08}
    clf = SmoothedClassifier(circuit, **readout, **options)
    result = clf.certify([[0.1, 0.2]], tolerance="device")
    _, couplers, drives, faults = (page := report(result)).tables[0]
    assert couplers == ["Two-qubit pulse", "0.2% infidelity", "0.1 rad", "all of that"]
    assert drives == ["Drive pulse", "0.03% infidelity", "2.7%", "all of that"]
    assert faults[3] == f"{result.metadata['fault_rate']:.1%} of shots"
    limits = page.text.partition("What is not covered")[2].partition("How much error")[0]
    assert limits.strip().startswith("A device that does not fit the model")
    assert "runs as one rx" not in limits
    assert report(clf.certify([[0.1, 0.2]], tolerance=0.01)).tables[0][1][3] == "0.01 rad"


def test_without_labels_nothing_is_called_right(report, curves):
    page = report(threshold(sigma=0.1).certify(at_radius(3, -3, 3, 0, 0)), drawn=True)
    assert "No true labels" in page.text
    assert "population" not in page.text
    assert "right" not in page.tables[0][0]
    assert (curves[0].get_ylabel(), curves[0].lines[0].get_ydata()[0]) == ("Certified", 0.6)


@pytest.mark.parametrize(
    ("options", "said", "early"),
    [
        ({}, "No tolerance was asked for", False),
        ({"target_radius": 1}, "up to a radius of R = 1,", True),
        ({"tolerance": 0.1, "method": "clopper-pearson"}, "For 3 of 5 inputs", False),
        ({"simultaneous": True}, "any false certificate among the call's 5 inputs", False),
        ({"rule": "mean"}, 'predict(rule="mean")', False),
    ],
)
def test_the_claim_follows_the_options(report, options, said, early):
    page = report(threshold(sigma=0.1).certify(X, num_samples=500, **options))
    assert said in page.text
    assert ("stops early" in page.text) == early


@pytest.mark.parametrize(
    ("noise_on", "sites", "exact", "images"),
    [
        ("parameters", "1 weight", "2 sx, 1 cz", 0),
        ("angles", "1 gate angle", "2 sx, 1 cz", 1),
        ("pulses", "2 pulses at once", "1 cz", 1),
        ("calibration", "4 calibration sites at once", None, 1),
    ],
)
def test_every_kind_of_site(report, noise_on, sites, exact, images):
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    circuit.rz(Parameter("t"), 0)
    circuit.sx(0)
    circuit.cz(0, 1)
    clf = SmoothedClassifier(circuit, theta=[0.1], sigma=0.05, noise_on=noise_on, seed=0)
    result = clf.certify(None, tolerance=0.01)
    page = report(result, result.data.label, drawn=True)
    assert "For 1 of 1 input," in page.text
    assert f"on {sites}." in page.text
    assert exact is None or exact in re.search("assumed exact: (.*?)\\.", page.text)[1]
    assert len(page.images) == images


def test_a_site_without_noise_is_named_and_the_curve_shows_radii(report, curves):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a") + Parameter("b"), 0)
    clf = SmoothedClassifier(circuit, theta=[0, 0], sigma=[0.1, 0], seed=0)
    result = clf.certify(None, num_samples=100)
    assert "where sigma is 0, as it is on: b." in report(result, drawn=True).text
    assert curves[0].lines[0].get_xdata()[-1] == result.data.radius > 0


def test_several_axes_are_pooled_only_for_several_classifiers(report):
    clf, inputs = threshold(sigma=0.1), at_radius(3, -3, 3, 3)
    square = clf.run([(inputs.reshape(2, 2, 1),)], num_samples=100).result()[0]
    page = report(square, [[1, 0], [0, 1]])
    assert [row[:3] for row in page.tables[0][3:]] == [["1,0", "1", "no"], ["1,1", "1", "yes"]]
    assert "pools" not in page.text
    pooled = clf.run([(inputs, [[[0.0]], [[0.01]]])], num_samples=100).result()[0]
    page = report(pooled, [1, 0, 0, 1], drawn=True)
    assert "6 of 8" in page.text
    assert "pools those classifiers" in page.text
    assert "confidence" not in page.text
    assert "band" not in page.text


def test_a_long_table_opens_with_its_weakest_rows_and_keeps_all(report):
    radii = np.full(300, 4.0)
    radii[[250, 17]] = 0, 1
    short, whole = report(threshold(sigma=0.1).certify(at_radius(*radii), num_samples=200)).tables
    assert [row[0] for row in short[:3]] == ["input", "250", "17"]
    assert len(short) < 30
    assert [row[0] for row in whole[1:]] == [*map(str, range(300))]


def test_a_strangers_text_stays_text(report, tmp_path):
    text = '</td><script>alert(1)</script><a href="x">$\\frac$ &lt;'
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter(text), 0)
    clf = SmoothedClassifier(circuit, theta=[0], seed=0)
    clf.classes = [text + "\u202e\ud800", "b"]
    clf.certify(None, num_samples=100).save(path := tmp_path / "certificates.json")
    saved = json.loads(path.read_text())
    saved["metadata"] |= {
        **dict.fromkeys(["engine", "fingerprint", "input_fingerprint"], text),
        **{name: [text + "#0", "7"] for name in ["job_ids", "uncovered_gates"]},
        "notes": [{"code": text, "text": text}],
        "versions": {text: text},
    }
    path.write_text(json.dumps(saved))
    page = report(Certificates.load(path), drawn=True)
    assert page.tables[0][1][1] == text + "\\u202e\\ud800"
    assert f"{text} = 0.1" in page.text


def test_without_matplotlib_the_page_says_how_to_get_the_figures(decided, report):
    page = report(decided, Y)
    assert "pip install matplotlib" in page.text
    assert not page.images


def test_wrong_labels_leave_an_earlier_page_as_it_was(decided, tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    with pytest.raises(ValueError, match="2 labels for 5 inputs"):
        decided.save_report(path, [0, 1])
    assert path.read_text() == "earlier"


def test_the_command_writes_the_same_page_and_replaces_no_source(
    decided, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    decided.save("run.json")
    decided.save_report("direct.html", Y)
    (tmp_path / "y.json").write_text(json.dumps(Y))
    assert main(["report", "run.json", "--labels", "y.json"]) == 0
    assert (tmp_path / "run.html").read_text() == (tmp_path / "direct.html").read_text()
    for arguments, error in [
        (["run.json", "--output", "./run.json"], "run.json exists and is not a report"),
        (
            ["run.json", "--labels", "y.json", "--output", "y.json"],
            "y.json exists and is not a report",
        ),
        (["run.json", "--labels", "direct.html"], "not a JSON list"),
        (["y.json"], "not a certificates file"),
    ]:
        assert main(["report", *arguments]) == 1
        assert error in capsys.readouterr().err
