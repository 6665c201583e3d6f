"""Listen inside the sandbox, and hand the sockets to the agent: listen.py FD ADDRESS:PORT...

A socket stays in the network that it was made in, so the agent can accept commands' connections.
"""

import socket
import sys

if __name__ == "__main__":
    listeners = []
    for place in sys.argv[2:]:
        address, _, port = place.rpartition(":")
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listeners.append(socket.create_server((address, int(port)), family=family, backlog=1024))
    channel = socket.socket(fileno=int(sys.argv[1]))
    socket.send_fds(channel, [b"."], [listener.fileno() for listener in listeners])
