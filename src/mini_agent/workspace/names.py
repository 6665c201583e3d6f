"""What a name says of a file: that it is git's, installed, or likely to be secret."""

import re

ENV_TEMPLATES = frozenset(("example", "sample", "template", "dist", "defaults"))
PACKAGE_FOLDERS = ("node_modules", "site-packages", "dist-packages")
_SECRET_NAMES = frozenset(
    (
        *(".envrc", ".npmrc", ".netrc", "_netrc", ".pypirc", ".pgpass", ".htpasswd", ".my.cnf"),
        *(".git-credentials", ".dockercfg", ".s3cfg", ".vault-token", ".dev.vars", ".secrets"),
        *("credentials", "credentials.json", "credentials.toml", "kubeconfig", "auth.json"),
        *("secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml", ".yarnrc.yml"),
    )
)
_SECRET_ENDS = (
    *(".env", ".pem", ".key", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx"),
    *(".tfvars", ".tfvars.json", ".tfstate"),
)
_SECRET_STARTS = ("id_", "service", "client_secret", ".env")
_BACKUP_ENDS = ("~", ".bak", ".old", ".orig", ".save", ".backup")
_SECRET_PATTERN = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)([-_][\w-]*)?"
    r"|(service[-_]?account|client_secret).*\.json"
    r"|\.env(rc\.|[-_]).*"
)
# Every path of a tree is judged, and most are source code. This spares them the rest.
_SOURCE_ENDS = (".py", ".js", ".ts", ".go", ".rs", ".java", ".c", ".h", ".md")
_SECRET_PLACES = ("/.kube/config", "/.docker/config.json")
# Public certificates, which conda keeps outside any folder of packages.
_PUBLIC_NAMES = ("cacert.pem", "ca-bundle.pem")


def is_git_name(name: str) -> bool:
    return name.lower() == ".git"


def is_env_name(name: str) -> bool:
    """`.env` or `.env.*`, which are hidden always."""
    return f"{name.lower()}.".startswith(".env.") and not _is_template(name)


def looks_secret(path: str) -> bool:
    """Whether `path` has the name of a key or a file of passwords, outside any package."""
    return has_secret_name(path) and not is_public(path) and not is_in_package(path)


def has_secret_name(path: str) -> bool:
    if path.endswith(_SOURCE_ENDS):
        return False
    name = path.rpartition("/")[2].lower()
    if name.endswith(_BACKUP_ENDS):
        name = name[:-1] if name.endswith("~") else name.rpartition(".")[0]
    # A bare repository's settings. The boundary has a rule of its own for a `.git`.
    if name == "config" and path.endswith(".git/config"):
        return not path.endswith("/.git/config")
    if name in _SECRET_NAMES or name.endswith(_SECRET_ENDS) or path.endswith(_SECRET_PLACES):
        return True
    return name.startswith(_SECRET_STARTS) and bool(_SECRET_PATTERN.fullmatch(name))


def is_in_package(path: str) -> bool:
    return any(f"/{folder}/" in path for folder in PACKAGE_FOLDERS)


def is_public(path: str) -> bool:
    """People link secret names to `/dev/null` or to a template, and those must stay usable."""
    name = path.rpartition("/")[2]
    return path.startswith("/dev/") or name in _PUBLIC_NAMES or _is_template(name)


def _is_template(name: str) -> bool:
    parts = re.sub(r"^\.env[-_]", ".env.", name.lower()).split(".")
    is_about_env = "env" in parts or "envrc" in parts
    return is_about_env and not ENV_TEMPLATES.isdisjoint(parts)
