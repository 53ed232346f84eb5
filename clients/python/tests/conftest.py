"""Every test runs with its memory and processor time capped."""

import resource

for kind, cap in [(resource.RLIMIT_DATA, 512 << 20), (resource.RLIMIT_CPU, 120)]:
    resource.setrlimit(kind, (cap, cap))
