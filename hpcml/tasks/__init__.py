"""What is particular to each task. Nothing outside this package asks which task it is."""

from hpcml.tasks.common.task import DailyTask, Task
from hpcml.tasks.events import EventsTask
from hpcml.tasks.fields import FieldsTask
from hpcml.tasks.ladder import LadderTask
from hpcml.tasks.storms import StormsTask

DAILY_TASKS: dict[str, DailyTask] = {"events": EventsTask(), "fields": FieldsTask(), "storms": StormsTask()}
TASKS: dict[str, Task] = {**DAILY_TASKS, "ladder": LadderTask()}
