#!/bin/sh
# Stands in for ssh, and connects to nothing.
echo "No route to host" >&2
exit 255
