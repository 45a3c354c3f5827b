"""Downloads from a hub that the test starts, and the cache shared with huggingface_hub."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from support import models
from support.hub import REPO, Hub, altered, cut_after, etag_of, ignore_range, stall_after, status

WEIGHTS = "model.safetensors"
AT_ONCE = {"Retry-After": 0}


@pytest.fixture(scope="module")
def files(small_bert):
    return {path.name: path.read_bytes() for path in small_bert.iterdir()}


@pytest.fixture
def hub(files, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    server = Hub()
    server.publish(files)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


@pytest.fixture
def blob(cache, files):
    return cache / "models--team--model" / "blobs" / etag_of(WEIGHTS, files[WEIGHTS])


@pytest.fixture
def use(shardwright, hub, records_file):
    def run(model=REPO, call=shardwright, **settings):
        return call("eval", model=model, data=records_file, **{"threads": 1, **settings})

    return run


@pytest.fixture
def refusal(shardwright, use):
    return lambda *model, **settings: use(*model, call=shardwright.error, **settings)


def test_a_download_is_the_model_and_happens_once(use, hub, small_bert):
    assert use(ranks=3).stdout == use(small_bert).stdout
    assert len(hub.store.downloads()) == 1
    hub.requests.clear()
    use()
    assert [request.method for request in hub.requests] == ["HEAD"]


def test_huggingface_hub_reads_our_cache(use, hub, cache, files):
    use()
    options = {"cache_dir": cache, "endpoint": hub.url, "token": False}
    folder = snapshot_download(REPO, local_files_only=True, **options)
    assert {path.name: path.read_bytes() for path in Path(folder).iterdir()} == files
    hf_hub_download(REPO, WEIGHTS, **options)
    assert len(hub.store.downloads()) == 1
    scan = scan_cache_dir(cache)
    assert not scan.warnings and [repo.refs.keys() for repo in scan.repos] == [{"main"}]


def test_we_read_its_cache(use, hub, cache, files):
    for name in files:
        hf_hub_download(REPO, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    use(env={"HF_HUB_OFFLINE": "1"})
    assert not hub.requests
    use()
    assert not hub.downloads()


def test_revisions(use, hub, files, refusal):
    old = use().stdout
    first = hub.refs["main"]
    config = json.loads(files["config.json"]) | {"layer_norm_eps": 0.5}
    hub.publish(files | {"config.json": json.dumps(config).encode()})
    hub.publish(files, "refs/pr/1")
    assert use().stdout != old
    assert use(f"{REPO}@{first}").stdout == use(f"{REPO}@refs/pr/1").stdout == old
    assert len(hub.store.downloads()) == 1
    assert "no revision v9" in refusal(f"{REPO}@v9")


def test_weights_in_several_files(use, hub, files, refusal, small_bert):
    from safetensors.numpy import load, save

    tensors = load(files[WEIGHTS])
    places = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    parts = {
        part: save({name: tensors[name] for name in tensors if places[name] == part})
        for part in set(places.values())
    }
    rest = {name: content for name, content in files.items() if name != WEIGHTS}
    for revision, weight_map in [("main", places), ("astray", {"x": "../part-0.safetensors"})]:
        index = json.dumps({"weight_map": weight_map}).encode()
        hub.publish(rest | parts | {f"{WEIGHTS}.index.json": index}, revision)
    assert use().stdout == use(small_bert).stdout
    assert "in the same folder" in refusal(f"{REPO}@astray")


def flipped(body):
    return body[:-1] + bytes([body[-1] ^ 1])


FAULTS = {
    "broken lines": ([cut_after(1000), cut_after(500)], [None, "bytes=1000-", "bytes=1500-"]),
    "a stall": ([stall_after(1000)], [None, "bytes=1000-"]),
    "no ranges": ([cut_after(1000), ignore_range], [None, None]),
    "a refused range": ([cut_after(1000), status(416)], [None, "bytes=1000-", None]),
    "busy": ([status(code, AT_ONCE) for code in [500, 503, 408]], [None] * 4),
    "rate limit": ([status(429, {"RateLimit": '"api";r=0;t=0'})], [None] * 2),
    "a flipped bit": ([altered(flipped)], [None] * 2),
}


@pytest.mark.parametrize("case", FAULTS)
def test_faults_that_pass(use, hub, blob, files, case):
    faults, ranges = FAULTS[case]
    hub.store.faults["GET", WEIGHTS] += faults
    said = use(env={"HF_HUB_DOWNLOAD_TIMEOUT": "1" if case == "a stall" else "60"}).stderr
    assert blob.read_bytes() == files[WEIGHTS]
    assert [request.headers["Range"] for request in hub.store.downloads()] == ranges
    assert said.count("again") >= 1


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_file_that_stays_damaged(refusal, hub, cache, name):
    (hub.store if name == WEIGHTS else hub).faults["GET", name] += [altered(flipped)] * 2
    message = refusal(status=1)
    assert name in message and "checksum" in message
    assert not list(cache.glob(f"*/snapshots/*/{name}")) and not list(cache.glob("*/refs/*"))


def test_a_hub_that_stays_down(refusal, use, hub):
    hub.faults["HEAD", "config.json"] += [status(503, AT_ONCE)] * 7
    assert "HTTP status 503" in refusal(status=1)
    use()
    hub.faults["HEAD", "config.json"] += [status(503)]
    assert "using the cached" in use().stderr


def test_a_hub_out_of_reach(refusal):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert f"from {url}" in refusal(status=1, env={"HF_ENDPOINT": url})


def partials(blob):
    return list(blob.parent.glob(f"{blob.name}*.incomplete"))


def start_download(shardwright, blob, size):
    """A process that has got `size` bytes of the blob."""
    env = os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "60"}
    process = subprocess.Popen(shardwright.argv("download", REPO), env=env)
    while size not in [path.stat().st_size for path in partials(blob)]:
        assert process.poll() is None
        time.sleep(0.01)
    return process


def test_a_killed_download_goes_on(shardwright, use, hub, blob, files):
    hub.store.faults["GET", WEIGHTS] += [stall_after(2000)]
    with start_download(shardwright, blob, 2000) as first:
        first.kill()
    assert not blob.exists()
    use()
    assert hub.store.downloads()[-1].headers["Range"] == "bytes=2000-"
    assert blob.read_bytes() == files[WEIGHTS] and not partials(blob)


def test_a_lock_that_keeps_nobody_out(shardwright, hub, cache, blob, files):
    """The first writer wakes when the blob is in its place, and starts over with wrong bytes."""
    wakes = threading.Event()

    def damaged_from_the_start(call):
        del call.headers["Range"]
        altered(flipped)(call)

    hub.store.faults["GET", WEIGHTS] += [stall_after(2000, until=wakes)]
    with start_download(shardwright, blob, 2000) as first:
        for lock in cache.glob(".locks/*/*.lock"):
            lock.unlink()
        shardwright("download", REPO)
        hub.store.faults["GET", WEIGHTS] += [damaged_from_the_start] * 2
        wakes.set()
    assert first.returncode == 0 and not hub.store.faults["GET", WEIGHTS]
    assert blob.read_bytes() == files[WEIGHTS] and not partials(blob)


@pytest.mark.parametrize("suffix", [".incomplete", ".0123abcd.incomplete"])
@pytest.mark.parametrize("is_intact", [True, False])
def test_partial_files_of_huggingface_hub_are_only_read(use, hub, blob, files, suffix, is_intact):
    theirs, start = blob.with_suffix(suffix), files[WEIGHTS][:2000] if is_intact else bytes(2000)
    blob.parent.mkdir(parents=True)
    with theirs.open("ab") as still_open:
        still_open.write(start)
        still_open.flush()
        use()
        still_open.write(b"more")
    assert blob.read_bytes() == files[WEIGHTS] and theirs.read_bytes() == start + b"more"
    ranges = [request.headers["Range"] for request in hub.store.downloads()]
    assert ranges == ["bytes=2000-"] + [None] * (not is_intact)


def test_download_is_enough_to_train_offline(shardwright, hub, files, text_file, tmp_path):
    companions = models.add_sentence_modules(tmp_path / "modules")
    companions["additional_chat_templates/tool_use.jinja"] = b"{{ tools }}"
    companions["tokenizer.model"] = b"\n\x0e\0\xff"
    hub.publish(files | companions)
    folder = shardwright("download", REPO).stdout.removesuffix("\n")
    assert models.read_files(folder) == files | companions
    hub.requests.clear()
    offline = {"HF_HUB_OFFLINE": "1"}
    shardwright("train", model=REPO, data=text_file, out=tmp_path / "run", steps=1, env=offline)
    assert companions.items() <= models.read_files(tmp_path / "run/model").items()
    for model in [folder, "bert-tiny"]:
        assert "nothing to download" in shardwright("download", model).stderr
    assert not hub.requests
    assert "no such model" in shardwright.error("download", "team/absent")


def with_config(files, **changes):
    return files | {"config.json": json.dumps(json.loads(files["config.json"]) | changes).encode()}


def test_what_is_refused_is_refused_before_its_weights(shardwright, refusal, hub, files):
    adapter = {"adapter_config.json": b'{"peft_type": "IA3"}', "adapter_model.safetensors": b"."}
    for named, published in [
        ('"model_type" is "t5"', with_config(files, model_type="t5")),
        ("Unigram", files | {"tokenizer.json": b'{"model": {"type": "Unigram"}}'}),
        ("IA3", files | adapter),
        ("IA3", adapter),
    ]:
        hub.publish(published)
        assert named in refusal(ranks=2) and named in shardwright.error("download", REPO)
    assert not hub.store.requests


def test_another_head_is_downloaded_for_its_backbone(shardwright, use, refusal, hub, files):
    hub.publish(with_config(files, architectures=["BertForQuestionAnswering"]))
    assert "BertForQuestionAnswering" in refusal() and not hub.store.requests
    assert "--task masked-lm" in shardwright("download", REPO).stderr
    use(task="masked-lm", env={"HF_HUB_OFFLINE": "1"})


def test_an_adapter_brings_its_base(shardwright, use, hub, records_file, tmp_path):
    settings = {"data": records_file, "lora_rank": 2, "steps": 1, "lr": 0.1, "threads": 1}
    hub.refs["base"] = hub.refs["main"]
    shardwright("train", model=f"{REPO}@base", out=tmp_path / "run", **settings)
    adapter, expected = tmp_path / "run/adapter", use(tmp_path / "run/adapter").stdout
    config = json.loads((adapter / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (REPO, "base")
    hub.publish(models.read_files(adapter))
    for number, model in enumerate([REPO, adapter]):
        home = {"HF_HOME": str(tmp_path / str(number))}
        shardwright("download", model, env=home)
        assert use(model, env=home | {"HF_HUB_OFFLINE": "1"}).stdout == expected
    fresh = [{"HF_HOME": str(tmp_path / name)} for name in ["plan", "export", "eval"]]
    hub.store.requests.clear()
    shardwright("plan", model=REPO, env=fresh[0])
    assert {request.name for request in hub.store.requests} == {"adapter_model.safetensors"}
    shutil.rmtree(tmp_path / "hub")
    shardwright("export", tmp_path / "run", out=tmp_path / "exported", env=fresh[1])
    assert use(ranks=2, env=fresh[2]).stdout == expected != use(f"{REPO}@base").stdout


def test_runs_at_once_share_one_download(use, hub):
    hub.store.faults["GET", WEIGHTS] += [cut_after(1000)]
    with ThreadPoolExecutor() as pool:
        assert len({result.stdout for result in pool.map(use, [REPO] * 3)}) == 1
    assert len(hub.store.downloads()) == 2


def test_gated(use, refusal, hub, tmp_path):
    hub.token = "hf_made_up"
    assert "gated" in refusal() and "HF_TOKEN" in refusal()
    message = refusal(env={"HF_TOKEN": "hf_wrong"})
    assert "your token" in message and "hf_wrong" not in message
    use(env={"HF_TOKEN": hub.token})
    assert hub.store.requests and not any(r.headers["Authorization"] for r in hub.store.requests)
    (tmp_path / "token").write_text(hub.token + "\n")
    use(env={"HF_HUB_CACHE": str(tmp_path / "other")})
    assert len(hub.store.downloads()) == 2


def test_missing(refusal, hub, files):
    assert "no such model" in refusal("team/absent", ranks=2)
    hub.publish({"config.json": files["config.json"], "pytorch_model.bin": b"."})
    assert "no safetensors weights" in refusal()


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline(shardwright, refusal, hub, variable):
    message = refusal(env={variable: "True"})
    assert "not in the cache" in message and variable in message and not hub.requests
    shardwright("tokenize", model=REPO, stdin="ba")
    assert not hub.store.requests
    assert "the cache has no weights" in refusal(env={variable: "1"})


def test_where_the_cache_is(shardwright, hub, tmp_path):
    env = {"HF_HOME": "", "XDG_CACHE_HOME": ""}
    for variable, inside in [
        ("HOME", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HF_HUB_CACHE", "."),
    ]:
        env[variable] = str(tmp_path / variable)
        shardwright("tokenize", model=REPO, stdin="ba", env=env)
        assert (tmp_path / variable / inside / "models--team--model/refs/main").exists()


def test_replies_cannot_name_paths(refusal, hub, cache):
    commit = hub.refs["main"]
    hub.faults["HEAD", "config.json"] += [status(200, {"X-Repo-Commit": "../up", "ETag": "a"})]
    assert "names no commit" in refusal(status=1)
    hub.faults["HEAD", WEIGHTS] += [status(200, {"X-Repo-Commit": commit, "ETag": "../../up"})]
    assert "no usable ETag" in refusal(status=1)
    assert not list(cache.rglob("up*"))


def test_modules_cannot_name_paths(shardwright, hub, files, tmp_path):
    modules = {"modules.json": b'[{"path": "../up"}]', "../up/config.json": b"{}"}
    hub.publish(files | modules)
    shardwright("download", REPO)
    assert not list(tmp_path.rglob("up*"))
