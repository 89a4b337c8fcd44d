"""Writing a lock's files and exports loses nothing, and what a command shows is what it does."""

import json
import shutil
import subprocess

import pytest
import yaml

from gpuenv._base.uv import uv_command
from operations.test_day_two import PYPI, VENV, by_hand, installed, moves
from rig.world import H100, TORCH, V100, contents, site_rows

CREATE = ("create", *TORCH, *V100, *PYPI)


def hosts(user):
    custom = yaml.safe_load((user.project / "conda-lock.yml").read_text())["metadata"]["custom_metadata"]
    return json.loads(custom["gpuenv_hosts"])


def waiting_at_prompt(user, *arguments):
    process = user.start(*arguments)
    printed = ""
    while not printed.endswith("Proceed?"):
        printed += (letter := process.stderr.read(1))
        assert letter, printed
    return process


def test_force_names_a_hand_written_environment_file_and_keeps_it(venv_user):
    path = venv_user.project / "environment.yml"
    for number, name in enumerate(("environment.yml.kept", "environment.yml.kept-2")):
        path.write_text(own := f"name: mine{number}\ndependencies: [numpy]\n")
        preview, _ = venv_user.plain(*CREATE, "--force", "--dry-run")
        assert f"It will be kept as {name}" in preview
        assert name in venv_user(*CREATE, "--force", "--yes").text
        assert (venv_user.project / name).read_text() == own


def test_comments_outlast_relocking_above_their_packages(venv_user):
    venv_user("lock", *TORCH, *V100, *PYPI, "--pip", "msgpack")
    for name, anchor in (("environment.yml", "  - {} @"), ("conda-lock.yml", "- name: {}")):
        text = (venv_user.project / name).read_text()
        for package in ("msgpack", "torch"):
            text = text.replace(anchor.format(package), f"# why {package}\n{anchor.format(package)}")
        (venv_user.project / name).write_text(f"# Ask Zoë first.\n{text}# the end\n", encoding="utf-16")
    path = venv_user.project / "environment.yml"
    path.write_text(path.read_text("utf-16").replace("name: torch", "name: torch  # don't rename"))
    venv_user("add", "aiohttp")
    venv_user("remove", "msgpack")
    assert "# don't rename\nname: torch\n" in path.read_text()
    for name, line in (("environment.yml", "  - torch @"), ("conda-lock.yml", "- name: torch")):
        text = (venv_user.project / name).read_text()
        assert f"# why torch\n{line}" in text
        assert [text.count(comment) for comment in ("# Ask Zoë first.", "# why msgpack", "# the end")] == [1, 1, 1]
    venv_user("lock", "--check")


def test_an_export_that_was_added_to_is_not_overwritten(venv_user):
    export, path = ("export", "dockerfile", "-o", "Dockerfile"), venv_user.project / "Dockerfile"
    venv_user("lock", *TORCH, *V100, *PYPI)
    venv_user(*export)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    venv_user("add", "msgpack")
    assert "files-kept" not in venv_user(*export).codes
    path.write_text(edited := path.read_text() + "COPY train.py .\n")
    assert "was edited" in venv_user(*export, status=2).text
    assert path.read_text() == edited
    assert "Dockerfile.kept" in venv_user(*export, "--force").text
    assert path.with_name("Dockerfile.kept").read_text() == edited
    path.write_text(unstamped := "".join(line for line in edited.splitlines(True) if "checksum" not in line))
    assert "Dockerfile.kept-2" in venv_user(*export).text
    assert path.with_name("Dockerfile.kept-2").read_text() == unstamped


def test_two_adds_at_once_lose_no_update(venv_user):
    venv_user("lock", *TORCH, *V100, *PYPI)
    runs = {name: venv_user.start("add", name) for name in ("msgpack", "aiohttp")}
    for process in runs.values():
        process.communicate()
    succeeded = {name for name, process in runs.items() if process.returncode == 0}
    assert succeeded and succeeded == set(runs) & set(venv_user.locked("pip"))
    venv_user("lock", "--check")


@pytest.mark.parametrize("meanwhile", ["lock", "environment"])
def test_a_command_that_waited_at_its_prompt_overwrites_nothing(venv_user, registry, meanwhile):
    venv_user(*CREATE, "--yes")
    registry.wheel("msgpack", "1.0")
    process = waiting_at_prompt(venv_user, "add", "msgpack")
    if meanwhile == "lock":
        venv_user("add", "aiohttp", "--no-install")
    else:
        by_hand(venv_user, VENV, "msgpack==1.0")
    before = venv_user.locked("pip"), installed(venv_user)
    assert "was changed while this command ran" in process.communicate("y\n")[1]
    assert (process.returncode, venv_user.locked("pip"), installed(venv_user)) == (4, *before)


def test_a_lock_for_another_framework_is_not_applied_to_an_environment(venv_user, registry, tmp_path):
    user = venv_user
    user(*CREATE, "--yes")
    site_rows(
        tmp_path / "matrices", "onnxruntime", [{"versions": ["90.1.0"], "source": "pypi", "package": "onnxruntime"}]
    )
    registry.wheel("onnxruntime", "90.1.0")
    user("lock", "--framework", "onnxruntime>=90", "--cpu", *PYPI, "--force")
    for place in ((), ("-p", VENV), ("-p", VENV, "--file", "conda-lock.yml")):
        assert "it holds torch, and the lock does not" in user("add", "msgpack", *place, "--yes", status=2).text
    assert "torch" in installed(user)
    user("add", "msgpack", "--no-install")


def test_the_difference_is_against_the_environment(venv_user, registry):
    user = venv_user
    user(*CREATE, "--pip", "msgpack", "--yes")
    user("remove", "msgpack", "--no-install")
    assert moves(user("add", "aiohttp", "--yes")) == {("aiohttp", None, "2.0"), ("msgpack", "1.1", None)}
    registry.wheel("numpy", "3.0")
    by_hand(user, VENV, "numpy==3.0", "msgpack")
    assert moves(user("create", "--file", ".", "--dry-run")) == {("numpy", "3.0", "2.0")}
    anew = user("create", "--file", ".", "--force", "--dry-run")
    assert moves(anew) == {("numpy", "3.0", "2.0"), ("msgpack", "1.1", None)}


@pytest.mark.parametrize("kind", ["venv", "micromamba"])
def test_a_saved_environment_file_is_installed_and_not_the_lock_beside_it(make_user, registry, kind):
    user = make_user(kind)
    user("lock", *TORCH, *V100, "--pip", "msgpack", "--source", "pypi" if kind == "venv" else "conda")
    shutil.copy(user.project / "environment.yml", user.project / "saved.yml")
    registry.wheel("msgpack", "2.0")
    registry.conda_python_package("fsspec", "3.0")
    user("update")
    newer = (user.project / "conda-lock.yml").read_bytes()
    user("create", "--file", "saved.yml", *V100, "-p", "env", "--yes")
    assert installed(user, "env").items() >= {"msgpack": "1.1", "fsspec": "2.0", "torch": "90.1.0"}.items()
    assert (user.project / "conda-lock.yml").read_bytes() == newer
    shutil.copy(user.project / "saved.yml", user.project / "environment.yml")
    assert "does not list what" in user("export", "requirements", "--file", "environment.yml", status=2).text


def test_repeating_lock_or_create_keeps_the_pins_and_the_host(venv_user, registry, t4_driver):
    user, request = venv_user, (*TORCH, *PYPI)
    user("lock", *request, "--gpu", "T4", "--driver", "535.104.05")
    first = (user.project / "conda-lock.yml").read_bytes()
    registry.wheel("numpy", "3.0")
    user.env |= t4_driver
    assert "host-differs" in user("lock", *request).codes
    for words in (["lock", "--gpu", "T4"], ["create", "--yes"], ["create", "--yes", "--force"]):
        assert moves(user(*words, *request)) == set()
        assert (user.project / "conda-lock.yml").read_bytes() == first
    printed, _ = user.plain("lock", *request, "--gpu", "T4", "--driver", "580.95.05")
    assert "Was " in printed and "No pin moves" in printed
    assert hosts(user)[0]["driver"] == "580.95.05"
    assert ("numpy", "2.0", "3.0") in moves(user("lock", *request, "--pip", "msgpack", "--force"))


def test_repeating_create_on_a_machine_that_the_lock_does_not_run_on_stops(venv_user, tmp_path):
    venv_user("lock", *TORCH, *PYPI, *H100)
    (tmp_path / "site.json").write_text(json.dumps({**hosts(venv_user)[0], "driver": "535.104.05", "cuda": "12.2"}))
    venv_user.env["GPUENV_HOST"] = str(tmp_path / "site.json")
    done = venv_user("create", *TORCH, *PYPI, "--yes", status=1)
    assert ("driver-too-old" in done.codes, done.data["relock"]) == (True, "gpuenv add --this-host")


def test_verify_and_doctor_say_that_an_environment_has_left_its_lock(venv_user, registry):
    user = venv_user
    user("create", *TORCH, "--gpu", "H100", "--driver", "560.35.03", *PYPI, "--yes")
    unactivated = [uv_command()[0], "pip", "install", "-U", "--python", user.project / VENV, "xformers"]
    subprocess.run([*unactivated, "--index-url", f"{registry.url}/simple"], env=user.env, check=True)
    for command in ("verify", "doctor"):
        out, _ = user.plain(command, "-p", VENV, "--json", "--strict", status=1)
        (finding,) = [found for found in json.loads(out)["findings"] if found["code"] == "changed-by-hand"]
        assert finding["severity"] == "warning"
        assert "The lock has torch 90.1.0, and 90.3.0 is installed" in finding["message"]
    user(*finding["fix"].partition("gpuenv ")[2].split(), "--yes")
    assert "changed-by-hand" not in user("verify", "-p", VENV).codes


def test_platforms_add_up_and_a_second_file_is_not_dropped(venv_user):
    done = venv_user("plan", "--framework", "torch", "--cpu", "--platform", "linux-64", "--platform", "win-64")
    assert {entry["platform"] for entry in done.data["platforms"]} == {"linux-64", "win-64"}
    assert "takes one --file" in venv_user("lock", "--file", "a.txt", "--file", "b.txt", status=2).text


def test_an_environment_named_from_a_copy_of_its_project_does_not_change_the_originals_lock(venv_user, tmp_path):
    user, original, prefix = venv_user, venv_user.project, tmp_path / "shared"
    user("create", *TORCH, *V100, "--source", "pypi", "-p", prefix, "--yes")
    before = contents(original)
    user.project = shutil.copytree(original, tmp_path / "copy")
    assert "with --file" in user("add", "msgpack", "-p", prefix, "--yes", status=2).text
    user("add", "msgpack", "-p", prefix, "--file", "conda-lock.yml", "--yes")
    assert ("msgpack" in user.locked("pip"), contents(original)) == (True, before)


def test_a_moved_project_finds_the_environment_inside_it(venv_user, tmp_path):
    venv_user(*CREATE, "-p", "env", "--yes")
    venv_user.project = venv_user.project.rename(tmp_path / "moved")
    venv_user("add", "msgpack", "--yes")
    assert venv_user.shell("env", "python", "-c", "import msgpack").returncode == 0


def test_downloading_again_keeps_the_comments_in_the_folders_lock(venv_user):
    venv_user("lock", *TORCH, *V100, *PYPI)
    venv_user("download", "carried")
    path = venv_user.project / "carried/conda-lock.yml"
    path.write_text(f"# for the cluster\n{path.read_text()}")
    venv_user("add", "msgpack")
    venv_user("download", "carried")
    assert "# for the cluster" in path.read_text() and "msgpack" in path.read_text()
