"""Models, environments and code are registered once, and found again by their content."""

import hashlib
import sys

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import scoring_script
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.content import place_of
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.workspace import Workspace
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.plugin_utils._tfs.inventory import binary_files
from hypothesis import given
from hypothesis import strategies as st

from lab.azure import account
from tests.unit.aml.support import REGISTERED, blue, shop

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 90387606\n"
LONG = f"azureml://subscriptions/{account.SUBSCRIPTION}/resourcegroups/mlgroup/workspaces/testml"
REMOTE_PATHS = [
    "azureml://datastores/models/paths/ranker/",
    "azureml://jobs/train_7/outputs/artifacts/paths/model/",
    "azureml://jobs/train_7/outputs/trained/paths/model",
    "runs:/train_7/model",
]


def deployment(name="blue", **settings):
    return {"name": name, **REGISTERED, **settings}


def versions(cloud, name):
    return [asset["name"] for key, asset in cloud.azure.endpoints.store.assets.items() if f"/{name}/versions/" in key]


def live_model(cloud, name="blue"):
    return cloud.azure.endpoints.store.assets[cloud.live(name)["properties"]["model"]]["properties"]


def test_two_deployments_keep_their_own_versions_of_one_environment(cloud):
    images = {"blue": "ranker:v1", "green": "ranker:v2", "red": "ranker:v2"}
    cloud.settles(shop(*(deployment(name, environment={"name": "own", "image": images[name]}) for name in images)))
    assert versions(cloud, "own") == ["1", "2"]


def test_old_files_are_never_registered_above_a_newer_model(cloud, tmp_path):
    (tmp_path / "weights").write_text("old")
    model = {"name": "ranker", "path": str(tmp_path / "weights")}
    cloud.run(shop(deployment(model=model)))
    cloud.register("models", "ranker", "2", modelUri="runs:/newer/model")
    assert cloud.run(shop(deployment(model=model))).changes == []
    cloud.run(shop(deployment("green", model=model)))
    assert versions(cloud, "ranker") == ["1", "2"]
    assert cloud.live("green")["properties"]["model"].endswith("/ranker/versions/1")


@pytest.mark.parametrize("path", REMOTE_PATHS)
def test_a_model_in_azure_is_registered_once(cloud, path):
    def declared(path):
        models = {"blue": {"name": "counted"}, "green": {"name": "fixed", "version": 3}, "red": {}}
        return shop(*(deployment(name, model={**model, "path": path}) for name, model in models.items()))

    cloud.settles(declared(path))
    assert (versions(cloud, "counted"), versions(cloud, "fixed")) == (["1"], ["3"])
    assert "Set a higher version" in cloud.refuses(declared("runs:/train_8/model"))
    for asset in cloud.azure.endpoints.store.assets.values():  # as `az ml` registers it
        asset["properties"].pop("tags", None)
    assert cloud.run(declared(path)).changes == []


@given(st.lists(st.text("ab._", min_size=1, max_size=4), max_size=3), st.sampled_from(["", "/"]))
def test_every_spelling_of_a_jobs_artifacts_is_one_place(folders, end):
    workspace, path = Workspace(account.SUBSCRIPTION, "MLGroup", "testml"), "".join(f"/{name}" for name in folders)
    stored = f"/datastores/workspaceartifactstore/paths/ExperimentRun/dcid.job{path}"
    job = "azureml://jobs/job/outputs/artifacts"
    spellings = [f"runs:/job{path}", job + path, f"{job}/paths{path}", f"azureml:/{stored}", LONG + stored]
    [place] = {place_of(spelling + end, workspace) for spelling in spellings}
    assert place != place_of(f"runs:/job2{path}", workspace)
    assert place != place_of(LONG.replace("testml", "other") + stored, workspace)


@pytest.mark.parametrize("name", [{"name": "ranker"}, {}])
@pytest.mark.parametrize(
    ("change", "key"), [({"type": "mlflow_model"}, "modelType"), ({"properties": {"flow": "1"}}, "properties")]
)
def test_a_models_changed_type_or_properties_is_deployed_and_can_be_reverted(cloud, sample, name, change, key):
    model = {**name, "path": str(sample.parent / "model")}
    cloud.run(shop(deployment(model=model)))
    first = cloud.live("blue")["properties"]["model"]
    cloud.settles(shop(deployment(model=model | change)))
    assert [live_model(cloud)[key]] == list(change.values())
    cloud.run(shop(deployment(model=model)))
    assert cloud.live("blue")["properties"]["model"] == first


@pytest.mark.parametrize("named", [True, False])
def test_what_an_older_az_ml_uploaded_is_found(cloud, sample, named):
    weights = sample.parent / "model/weights.json"
    digest = hashlib.md5(b"Initialize for october 2021 AML CLI versionweights.json" + weights.read_bytes()).hexdigest()
    name = "ranker" if named else hashlib.md5(digest.encode()).hexdigest()
    old = cloud.register("models", name, modelUri=f"{LONG}/datastores/store/paths/LocalUpload/{digest}/model")
    declared = shop(deployment(model={"path": str(weights.parent), **({"name": name, "version": 1} if named else {})}))
    cloud.settles(declared)
    assert (cloud.live("blue")["properties"]["model"], cloud.azure.endpoints.store.blobs) == (old, {})
    weights.write_text("[2]")
    if named:
        assert "write azureml:ranker:1 instead" in cloud.refuses(declared)
    else:
        assert "upload the model of shop/blue" in cloud.run(declared, check=True).changes


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("model/weights.json", {}),
        ("model/weights.json", {"model": {"path": "model/weights.json"}}),
        ("model/deep/part.onnx", {}),
        ("code/vocabulary.bin", {}),
        ("code/score.py", {}),
        ("image/tool.whl", {"environment": {"build": {"path": "image"}, "image": None, "conda_file": None}}),
    ],
)
def test_a_git_lfs_pointer_is_refused_by_name(cloud, sample, file, settings):
    path = sample.parent / file
    path.parent.mkdir(exist_ok=True)
    path.write_text(POINTER)
    if "environment" in settings:
        sample.write_text("instance_type: Standard_DS2_v2\nenvironment: {build: {path: image}}")
    message = cloud.refuses(shop(blue(file=str(sample), **({} if "environment" in settings else settings))))
    assert f"{path} in " in message
    assert "is a Git LFS pointer" in message


def test_a_pointer_that_is_left_out_and_text_about_pointers_are_no_obstacle(cloud, sample):
    (sample.parent / "model/unused.bin").write_text(POINTER)
    (sample.parent / "model/.amlignore").write_text("unused.bin")
    (sample.parent / "model/README").write_text(f"A pointer looks so:\n{POINTER}")
    assert cloud.run(shop(blue(file=str(sample))), check=True).changes


@pytest.mark.parametrize("text", [POINTER, POINTER.replace("\n", "\r\n")])
@pytest.mark.parametrize("as_binary", [True, False])
def test_a_pointer_is_not_put_into_a_serving_image(tmp_path, text, as_binary):
    (tmp_path / "pointer").write_bytes(text.encode())
    pointer = str(tmp_path / "pointer")
    with pytest.raises(RefusalError, match="pointer in tfs_logging_binary is a Git LFS pointer"):
        binary_files({"path": pointer} if as_binary else {"path": __file__, "files": {"/lib/op.so": pointer}})


def test_a_script_for_a_newer_python_is_deployed(cloud, sample):
    (sample.parent / "code/score.py").write_text("syntax of tomorrow")
    conda, declared = sample.parent / "conda.yml", shop(blue(file=str(sample)))
    assert "raise the version of `python`" in cloud.refuses(declared)
    conda.write_text("dependencies: [pip]")
    assert "syntax error on line 1" in cloud.run(declared, check=True).warnings[0]
    conda.write_text(f"dependencies: [python=3.{sys.version_info.minor + 1}]")
    assert cloud.settles(declared).warnings == []


@pytest.mark.parametrize("conda_file", ["None", "dependencies: [ipython=3.1, opencv-python==3.4, python]"])
def test_a_syntax_error_for_an_unknown_python_is_a_warning(tmp_path, conda_file):
    (tmp_path / "score.py").write_text("\ndef run(:")
    [warning] = scoring_script.check(tmp_path / "score.py", conda_file)
    assert "syntax error on line 2" in warning


def test_a_model_whose_files_are_missing_fails_with_the_downloads_log(cloud, sample):
    cloud.azure.endpoints.folder = cloud.folder  # the download fails before a server is started
    message = cloud.fails(shop(blue(file=str(sample), model={"path": "runs:/deleted/model"})))
    assert "The log of the model's download:\nFailed to download the model" in message
