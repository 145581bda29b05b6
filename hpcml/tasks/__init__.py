"""What is particular to each task. Nothing outside this package asks which task it is."""

from hpcml.tasks.base import Task
from hpcml.tasks.events import Events

TASKS: dict[str, Task] = {"events": Events()}
