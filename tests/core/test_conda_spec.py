"""conda's match specs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv._base.errors import InputError
from gpuenv._core.conda_spec import CondaSpec, conda_version, parse_conda_spec

PRIVATE = "https://${USER}:${TOKEN}@example.org/private"


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("NumPy", CondaSpec("numpy")),
        ("numpy=1.26", CondaSpec("numpy", "1.26.*")),
        ("numpy 1.26", CondaSpec("numpy", "==1.26")),
        ("numpy\t>= 1.2 , < 3 ", CondaSpec("numpy", ">=1.2,<3")),
        ("numpy=1.26.4=py312*", CondaSpec("numpy", "==1.26.4", "py312*")),
        ("numpy =1.26.4 =py312_0", CondaSpec("numpy", "==1.26.4", "py312_0")),
        ("numpy=*=*", CondaSpec("numpy")),
        ("pytorch[version='>=2.7', build=cuda*]", CondaSpec("pytorch", ">=2.7", "cuda*")),
        ("_openmp_mutex >=4.5", CondaSpec("_openmp_mutex", ">=4.5")),
        ("nvidia/label/cuda-12.1.0::cuda", CondaSpec("cuda", channel="nvidia/label/cuda-12.1.0")),
        ("bioconda/linux-64::bwa", CondaSpec("bwa", channel="bioconda/linux-64")),
        ("bwa[channel=bioconda]", CondaSpec("bwa", channel="bioconda")),
        (f"{PRIVATE}::tool 1.*", CondaSpec("tool", "1.*", channel=PRIVATE)),
        (f"tool[channel='{PRIVATE}']", CondaSpec("tool", channel=PRIVATE)),
        ("tool>1[build_number=3]", CondaSpec("tool", ">1", options=(("build_number", "3"),))),
    ],
)
def test_a_spec_is_read_and_written_back(text, spec):
    assert parse_conda_spec(text) == spec
    assert parse_conda_spec(str(spec)) == spec


@pytest.mark.parametrize("text", ["", ">=2", "a==", "--offline", "a 1 b c", "a\0", "a " + "(" * 2000, "./folder"])
def test_what_is_no_spec_is_refused(text):
    with pytest.raises(InputError, match=r"^env.yml, line 3: .* is not a conda package"):
        parse_conda_spec(text, "env.yml, line 3")


def test_a_refusal_names_an_extra_and_hides_a_password():
    with pytest.raises(InputError, match="has an extra"):
        parse_conda_spec("jax[cuda12]")
    with pytest.raises(InputError) as caught:
        parse_conda_spec("https://me:hunter2@example.org/private::a==")
    assert "hunter2" not in caught.value.message


@given(st.text("ab1.*=<>!~,|()[]'\" :^$+_-#é", max_size=14))
def test_any_text_is_a_spec_or_a_clear_error(tail):
    try:
        spec = parse_conda_spec(f"a{tail}")
    except InputError as error:
        assert error.message.startswith("--with ")
    else:
        assert isinstance(spec.specifiers, tuple)
        assert spec.accepts("1.1", "b") in (True, False)


@pytest.mark.parametrize(
    ("text", "specifiers"),
    [
        ("a", ("",)),
        ("a=1.2", ("==1.2.*",)),
        ("a !=1.2.*", ("!=1.2.*",)),
        ("a >=1,<2|3.*", ("<2,>=1", "==3.*")),
        ("openssl 1.1.1w", ()),
    ],
)
def test_versions_as_pep_440(text, specifiers):
    assert parse_conda_spec(text).specifiers == specifiers


def test_pep_440_as_conda_versions():
    assert conda_version("==8.*,!=8.1.*,>=8.0.5") == "8.*,!=8.1.*,>=8.0.5"
    assert conda_version(["===1.2", ""]) == "==1.2|*"


def test_matching_follows_condas_order_of_versions():
    spec = parse_conda_spec("openssl >=1.1.1k,<1.1.2a h*")
    assert spec.accepts("1.1.1w") and spec.accepts("1.1.1w", "hd590300_0")
    assert not spec.accepts("1.1.1a") and not spec.accepts("1.1.1w", "0") and not spec.accepts("not a version")


def test_two_specs_become_one():
    both = parse_conda_spec("mine::a 1.*|3.*").narrowed(parse_conda_spec("a >=1.5 gpu*"))
    assert str(both) == "mine::a 1.*,>=1.5|3.*,>=1.5 gpu*"
    assert list(filter(both.accepts, ["1.4", "1.6", "2.0", "3.1"])) == ["1.6", "3.1"]
    assert str(both.pinned("1.6", "gpu_0")) == "mine::a ==1.6 gpu_0"
