"""The user's home folder: where it is, and where tools keep things in it."""

import os
import pwd
from collections.abc import Iterable
from contextlib import suppress

CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".pgpass", ".my.cnf"),
    *(".aws", ".azure", ".kube", ".oci", ".docker", ".s3cfg", ".boto", ".vault-token"),
    *(".npmrc", ".yarnrc.yml", ".pypirc", ".gem/credentials", ".m2/settings.xml"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gradle/gradle.properties"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token"),
    *(".config/gcloud", ".config/gh", ".config/glab-cli", ".config/hub", ".config/op"),
    *(".config/git/credentials", ".config/rclone", ".config/sops", ".config/containers/auth.json"),
    *(".anthropic", ".config/anthropic", ".claude", ".claude.json", ".codex"),
    *(".local/share/keyrings", "Library/Keychains", ".mozilla", ".config/google-chrome"),
    *(".config/chromium", ".bash_history", ".zsh_history", ".python_history"),
)
MOVED_BY = {
    ".config": "XDG_CONFIG_HOME",
    ".cache": "XDG_CACHE_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".gnupg": "GNUPGHOME",
    ".pyenv": "PYENV_ROOT",
    ".cache/pip": "PIP_CACHE_DIR",
    ".cache/uv": "UV_CACHE_DIR",
    ".local/share/uv/python": "UV_PYTHON_INSTALL_DIR",
    ".cache/pypoetry": "POETRY_CACHE_DIR",
    ".nvm": "NVM_DIR",
    ".npm": "npm_config_cache",
    ".local/share/pnpm": "PNPM_HOME",
    ".cargo": "CARGO_HOME",
    ".rustup": "RUSTUP_HOME",
    "go": "GOPATH",
    "go/pkg/mod": "GOMODCACHE",
    ".cache/go-build": "GOCACHE",
    ".gradle": "GRADLE_USER_HOME",
}
"""The variable that moves each of these folders out of the home folder."""


def named_homes() -> set[str]:
    """`HOME` can differ from the account's home, and programs such as ssh use the latter."""
    homes = {chosen_home()}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    return homes


def home_folders() -> set[str]:
    return set(map(os.path.realpath, named_homes()))


def moved_folders() -> dict[str, str]:
    """Where the environment has moved folders to. Of a list, such as GOPATH, the first counts."""
    values = {name: os.environ.get(variable, "") for name, variable in MOVED_BY.items()}
    firsts = {name: value.partition(os.pathsep)[0] for name, value in values.items() if value}
    return {name: os.path.abspath(place) for name, place in firsts.items()}


def places_of(names: Iterable[str], *, in_every_home: bool = True) -> list[str]:
    """Everywhere that these names, which start at the home folder, may be."""
    homes = named_homes() if in_every_home else {chosen_home()}
    bases = [("", home) for home in sorted(homes)]
    bases += [(f"{folder}/", place) for folder, place in moved_folders().items()]
    return [
        os.path.normpath(os.path.join(place, name[len(prefix) :]))
        for name in names
        for prefix, place in bases
        if f"{name}/".startswith(prefix)
    ]


def chosen_home() -> str:
    """The one that HOME names."""
    return os.path.abspath(os.path.expanduser("~"))
