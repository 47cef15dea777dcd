# For tool=python, add this after compose.yaml with a second -f. Docker's default profiles forbid
# the user namespaces that the sandbox is made of. The containers gain no capability.
x-namespaces: &namespaces
  security_opt: [seccomp=unconfined, apparmor=unconfined]

services:
  head: *namespaces
  worker: *namespaces
