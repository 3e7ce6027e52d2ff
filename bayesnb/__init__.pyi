from . import inspection as inspection
from . import plots as plots
from . import reading as reading
from . import report as report
from .estimator import BayesianNB as BayesianNB
from .estimator import compare as compare
from .estimator import load as load
from .evaluation.learning import learning_curve as learning_curve
from .evaluation.result import Evaluation as Evaluation
from .evaluation.validation import evaluate as evaluate
from .evaluation.validation import evaluate_held_out as evaluate_held_out
from .inspection.recalibration import recalibrate as recalibrate
from .priors.belief import Belief as Belief
from .reading import read_table as read_table
from .utils.exceptions import BayesNBWarning as BayesNBWarning
from .utils.exceptions import Finding as Finding
from .utils.exceptions import InputError as InputError

__version__: str
