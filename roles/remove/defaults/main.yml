---
remove_parts: [drivers, links, gpu, runtime, hosts, memlock, env, containers]
remove_change_on: []
