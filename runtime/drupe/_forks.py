"""Makes a fork wait for work that the child could not finish, as it lacks the thread."""

import os
import threading

# Held while a model is planned (models may share constants), and during each lazy import: a child
# would wait for ever for a module that another thread had begun.
no_fork = threading.RLock()
os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)
