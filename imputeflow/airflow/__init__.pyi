from .loader import load_dags as load_dags
from .operators import ImputeOperator as ImputeOperator
from .task_group import ImputeTaskGroup as ImputeTaskGroup
