"""Whose function and line the stacks of `allocsight run --stacks` lead to."""

from allocsight.diagnose import analyze
from allocsight.loading import load
from support import DATA

STACKS = DATA / "stacks"
ADVICE = "--python-backtrace=cuda"


def diagnosis_of(name):
    return analyze(load(STACKS / f"{name}.sqlite.xz"))


def test_the_line_of_a_pytorch_script():
    diagnosis = diagnosis_of("train")
    (finding,) = diagnosis.findings
    assert (finding.library, finding.site.function) == ("PyTorch", "step")
    assert "empty_cache" in (STACKS / "train.py").read_text().splitlines()[finding.site.line - 1]
    assert ADVICE not in str(diagnosis.limits)


def test_the_function_of_a_cpp_program():
    diagnosis = diagnosis_of("solver")
    finding = diagnosis.findings[0]
    assert (finding.library, finding.site.function) == ("Thrust/CUB", "residual")
    assert finding.calls == {"cudaMalloc": 100, "cudaFree": 100}
    assert ADVICE not in str(diagnosis.limits)


def test_python_without_its_stacks_is_told_how_to_get_them():
    diagnosis = diagnosis_of("native-only")
    assert (diagnosis.findings[0].library, diagnosis.findings[0].site) == ("CuPy", None)
    assert ADVICE in str(diagnosis.limits)
