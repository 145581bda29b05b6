"""What is particular to each task. Nothing outside this package asks which task it is."""

from hpcml.tasks.common.task import Task
from hpcml.tasks.events import EventsTask
from hpcml.tasks.fields import FieldsTask
from hpcml.tasks.ladder import LadderTask
from hpcml.tasks.storms import StormsTask

TASKS: dict[str, Task] = {
    "events": EventsTask(),
    "fields": FieldsTask(),
    "storms": StormsTask(),
    "ladder": LadderTask(),
}
