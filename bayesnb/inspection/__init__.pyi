from .importance import compute_feature_importance as compute_feature_importance
from .interactions import find_interactions as find_interactions
from .label_errors import find_label_errors as find_label_errors
from .methods import describe_methods as describe_methods
from .scorecard import Scorecard as Scorecard
from .scorecard import build_scorecard as build_scorecard
