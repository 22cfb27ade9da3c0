"""Microsoft's own example files. They come without their models and code, so those are made up here."""

import shutil

import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError


def supply(cloud, file, document):
    """Makes what the file names, and gives what `az ml` would take from its command line."""
    for key, collection in (("model", "models"), ("environment", "environments")):
        if isinstance(reference := document.get(key), str) and "//" not in reference:
            cloud.register(collection, reference.replace("@", ":").split(":")[1])
    model, environment, code = (document.get(key) for key in ("model", "environment", "code_configuration"))
    files = {}
    if isinstance(model, dict):
        files[model["path"] if model["path"].endswith(".pkl") else f"{model['path']}/weights"] = file.name
    if isinstance(environment, dict) and "conda_file" in environment:
        files[environment["conda_file"]] = "dependencies: [pip]"
    if code:
        files[f"{code['code']}/{code['scoring_script']}"] = "def run(data): ..."
    for name, text in files.items():
        path = (file.parent / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return {} if model or environment else {"model": "azureml:model:1"}


def declare(cloud, file, name):
    text = file.read_text()
    if "OnlineEndpoint.schema" in text:
        return {"name": name, "file": str(file)}
    document = {} if "{{" in text else yaml.safe_load(text)
    deployment = {"name": "blue", "file": str(file), **supply(cloud, file, document)}
    compute = {"compute": "azureml:aks"} if document.get("type") == "kubernetes" else {}
    return {"name": name, "deployments": [deployment], **compute}


def test_every_example_is_accepted_and_then_unchanged(cloud, public_data, tmp_path):
    files = sorted(shutil.copytree(public_data / "azureml-examples", tmp_path / "examples").rglob("*.y*ml"))
    cloud.azure.endpoints.quota_cores = 10_000
    refused = {}
    for index, file in enumerate(files):
        try:
            assert cloud.settles(declare(cloud, file, f"example-{index}")).changes, file
        except RefusalError as refusal:
            refused[file.name] = str(refusal)
    print(f"{len(files) - len(refused)} of {len(files)} accepted")
    assert sorted(refused) == ["binary-payloads-deployment.yml", "tfserving-deployment.yml"], refused
    assert all("unfilled placeholder" in reason for reason in refused.values()), refused
