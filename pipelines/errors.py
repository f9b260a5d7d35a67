"""The exception types that are reported to users as a message, without a traceback."""

from features.errors import FeatureError
from models.errors import ExperimentError
from warehouse.errors import WarehouseError

USER_ERRORS = (ExperimentError, FeatureError, WarehouseError, OSError)
