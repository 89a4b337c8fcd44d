import pytest

from gpuenv._base.credentials import anonymous, authenticated, file_name
from gpuenv._base.errors import InputError
from gpuenv._base.text import clean_pasted, decode, read_text
from gpuenv._resolve.sdists.project import SourceTree
from rig.world import H100

HOST, TOKEN = "repo.example.org", "ab-0123456789abcdef"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (f"https://me:p@ss@{HOST}:8443/a/x.conda", f"https://{HOST}:8443/a/x.conda"),
        (f"https://{HOST}/t/secret/a/x.conda", f"https://{HOST}/a/x.conda"),
        (f"https://{HOST}/api/repo/t/{TOKEN}/a/x.conda", f"https://{HOST}/api/repo/a/x.conda"),
        (f"https://{HOST}/files/t/torch/x.whl", None),
        (f"https://{HOST}/files/t/torch-2.7.1-py3-none-any.whl", None),
        (f"https://{HOST}/packages/py3/t/tensorboard-data-server/x.whl", None),
        (f"https://{HOST}/t/torch/torch-2.7.1-py3-none-any.whl", None),
        (f"https://${{USER}}:${{TOKEN}}@{HOST}/x.whl?id=7&token=${{TOKEN}}", None),
        (f"https://{HOST}/x.whl?raw=true", None),
        (f"https://me:$ecret@{HOST}/x.whl", f"https://{HOST}/x.whl"),
        (
            f"https://{HOST}/my_tool-1.whl?sig=0#sha256=0",
            f"https://{HOST}/my_tool-1.whl?${{GPUENV_QUERY_MY_TOOL}}#sha256=0",
        ),
        ("file:///t/channel/x.conda", None),
        ("conda-forge", None),
    ],
)
def test_credentials_stay_out_of_locks(url, expected):
    assert anonymous(url) == (expected or url)


@pytest.mark.parametrize(
    ("configured", "expected"),
    [
        ([f"https://me:pw@{HOST}/simple"], f"https://me:pw@{HOST}/team-b/x.conda"),
        ([f"https://me:pw@{HOST.upper()}/team-b/"], f"https://me:pw@{HOST.upper()}/team-b/x.conda"),
        ([f"https://a:1@{HOST}/team", f"https://b:2@{HOST}/team-b"], f"https://b:2@{HOST}/team-b/x.conda"),
        ([f"https://a:1@{HOST}", f"https://b:2@{HOST}/team-b"], f"https://b:2@{HOST}/team-b/x.conda"),
        ([f"https://a:1@{HOST}/other", f"https://b:2@{HOST}"], f"https://b:2@{HOST}/team-b/x.conda"),
        ([f"https://{HOST}/t/one/team", f"https://{HOST}/t/two/team-b"], f"https://{HOST}/t/two/team-b/x.conda"),
        ([f"https://{HOST}/team-b/t/{TOKEN}"], f"https://{HOST}/team-b/t/{TOKEN}/x.conda"),
        (["https://me:pw@other.example.org/team-b"], None),
        ([f"https://me:pw@{HOST}:8443/team-b"], None),
        ([f"http://me:pw@{HOST}/team-b"], None),
        (["conda-forge", f"https://{HOST}/team-b"], None),
    ],
)
def test_credentials_go_back_to_their_own_server_only(configured, expected):
    url = f"https://{HOST}/team-b/x.conda"
    assert authenticated(url, configured) == (expected or url)


def test_a_token_is_not_added_twice():
    assert authenticated(url := f"https://{HOST}/t/one/a/x.conda", [f"https://{HOST}/t/one/a"]) == url


def test_file_name():
    assert file_name(f"https://{HOST}/a/torch-2%2Bcu126.whl?from=a/b#sha256=0") == "torch-2+cu126.whl"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_as_editors_save_it(encoding):
    assert decode("Zoë\r\nb\rc\n".encode(encoding)) == "Zoë\nb\nc\n"


@pytest.mark.parametrize("name", ["absent.yml", ".", "~nobody-of-this-name/lock.yml"])
def test_an_unreadable_file_is_named(name):
    with pytest.raises(InputError, match=f"Cannot read {name}"):
        read_text(name)


def test_a_comment_in_a_legacy_code_page_does_no_harm_and_is_kept(venv_user):
    comment = "# Zoë\n".encode("cp1252")
    (venv_user.project / "requirements.txt").write_bytes(comment + b"torch==90.3.0\n")
    assert venv_user("lock", "--file", "requirements.txt", *H100).builds[0][1] == "90.3.0"
    path = venv_user.project / "environment.yml"
    path.write_bytes(comment + path.read_bytes())
    venv_user("add", "msgpack")
    assert comment in path.read_bytes()


def test_a_pasted_file_keeps_its_lines_and_its_own_characters():
    pasted = "```yaml\n\x1b[1mname\x1b[0m:\xa0\u200b“a&amp;b” <b>\n```\n\x1a"
    assert clean_pasted(pasted) == "\nname: “a&amp;b” <b>\n\n"


def test_pasted_output_loses_its_markup():
    pasted = "<pre>^[[31mError\x07[0m:&nbsp;“a&lt;b&gt;” \u2013v<br>\uff11</pre>"
    assert clean_pasted(pasted, is_output=True) == 'Error: "a<b>" -v\n1'


def test_a_setup_script_may_be_in_a_legacy_encoding(tmp_path):
    script = "# coding: latin-1\n# Zoë\nsetup(name='a', setup_requires=['cython'])\n"
    (tmp_path / "setup.py").write_bytes(script.encode("latin-1"))
    assert "cython" in SourceTree(tmp_path, "a").build_requires
