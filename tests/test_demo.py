from qiskit_smoothcert import Certificates
from qiskit_smoothcert.__main__ import main


def test_the_demo_trains_certifies_and_keeps_earlier_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "certificates.json").write_text("earlier")
    assert main(["demo", "--qubits", "4", "--iterations", "30"]) == 0
    output, result = capsys.readouterr().out, Certificates.load("certificates-2.json")
    assert result.data.num_samples.tolist() == [10_000] * 50
    assert str(result) in output
    assert "certified area geometric mean" in output
    assert (tmp_path / "certificates.json").read_text() == "earlier"


def test_the_demo_checks_its_output_path_before_any_work(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path / "missing" / "c.json")]) == 1
    output = capsys.readouterr()
    assert (output.out, "does not exist" in output.err) == ("", True)
