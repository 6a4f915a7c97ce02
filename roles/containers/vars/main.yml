---
__containers_runtimes: "{{ containers_runtimes | railyard.fabric._parsed('containers_runtimes') }}"
