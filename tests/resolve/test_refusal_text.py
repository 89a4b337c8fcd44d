from gpuenv._resolve.conda.mamba_output import problem_tree, solve_failure
from gpuenv._resolve.setbacks import abridged


def test_a_solvers_tree_becomes_one_plain_line():
    tree = """Could not solve for environment specs
The following packages are incompatible
├─ pytorch ==2.3.1 requires
│  └─ libabseil >=20240116.2;
└─ tensorflow ==2.14.0 conflicts.
Could not solve for environment specs"""
    assert abridged(problem_tree(tree)) == (
        "The following packages are incompatible pytorch ==2.3.1 requires libabseil >=20240116.2; "
        "tensorflow ==2.14.0 conflicts."
    )


def test_the_refrain_stays_where_it_is_all_that_was_said():
    refrain = "Could not solve for environment specs"
    assert abridged(solve_failure(["numpy"], refrain, {}).message) == refrain


def test_a_long_derivation_keeps_its_ends_and_is_cut_between_words():
    words = [f"package{number}" for number in range(200)]
    kept = abridged(" ".join(words)).split()
    assert (kept[0], kept[-1]) == (words[0], words[-1])
    assert set(kept) - set(words) == {"[...]"}
    assert len(kept) < 80
