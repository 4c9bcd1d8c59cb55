from . import figures as figures
from .api import check_method as check_method
from .api import dataset as dataset
from .api import evaluate as evaluate
from .api import run as run
from .baselines.method import Method as Method
from .baselines.method import Task as Task
from .bench.run import load as load
from .errors import SeqsymError as SeqsymError
from .leaderboard.pretrained import pretrained as pretrained
from .predicting import predict as predict
from .scores.diagonalize import block_diagonalize as block_diagonalize
from .scores.score import score as score

__version__: str
