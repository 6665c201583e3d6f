"""The sample project's check: the health URL must point at the server's own port."""

import sys
import tomllib
from urllib.parse import urlsplit

with open("service.toml", "rb") as file:
    server = tomllib.load(file)["server"]
if urlsplit(server["health_url"]).port != server["port"]:
    sys.exit(f"health_url does not use port {server['port']}")
print("the configuration is consistent")
