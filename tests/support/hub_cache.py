"""Hugging Face caches as other tools leave them: with some of a repository's files."""

import json
import shutil

COMMIT = "a" * 40


def snapshot(cache, repository, folder, without=(), commit=COMMIT, ref="main"):
    home = cache / ("models--" + repository.replace("/", "--"))
    target = shutil.copytree(folder, home / "snapshots" / commit, ignore=shutil.ignore_patterns(*without))
    if ref:
        (home / "refs" / ref).parent.mkdir(parents=True, exist_ok=True)
        (home / "refs" / ref).write_text(commit)
    return target


def mark_absent(target, *files):
    """What hf_hub_download leaves after a 404."""
    markers = target.parents[1] / ".no_exist" / target.name
    markers.mkdir(parents=True, exist_ok=True)
    for file in files:
        (markers / file).touch()


def write_listing(target, folder):
    """What snapshot_download leaves, for a repository with the files of `folder`."""
    files = {
        str(file.relative_to(folder)): {"size": file.stat().st_size, "blob_id": "0" * 40}
        for file in folder.rglob("*")
        if file.is_file()
    }
    trees = target.parents[1] / "trees"
    trees.mkdir(exist_ok=True)
    (trees / f"{target.name}.json").write_text(json.dumps({"format_version": 1, "files": files}))
