---
remove_parts: [drivers, links, gpu, runtime, hosts, memlock, env, containers, kubernetes]
remove_change_on: []
