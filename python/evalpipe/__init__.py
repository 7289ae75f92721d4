"""Tells you whether a change to a prompt or model made your LLM application better or worse.

This package drives the `evalpipe` program that is installed with it, which does all the scoring.
"""

from ._azure import AIClient, AzureCliCredential
from ._commands import accept, compare, merge, prompt, run, why
from ._errors import EvalpipeError, IncompleteError, InputError
from ._evaluate import evaluate
from ._evaluators import (
    BleuScoreEvaluator,
    CoherenceEvaluator,
    ContentSafetyEvaluator,
    Evaluator,
    F1ScoreEvaluator,
    FluencyEvaluator,
    GleuScoreEvaluator,
    GroundednessEvaluator,
    HateUnfairnessEvaluator,
    IndirectAttackEvaluator,
    IntentResolutionEvaluator,
    MeteorScoreEvaluator,
    PromptMetric,
    ProtectedMaterialEvaluator,
    QAEvaluator,
    RelevanceEvaluator,
    ResponseCompletenessEvaluator,
    RetrievalEvaluator,
    RougeScoreEvaluator,
    RougeType,
    SelfHarmEvaluator,
    SexualEvaluator,
    SimilarityEvaluator,
    TaskAdherenceEvaluator,
    ToolCallAccuracyEvaluator,
    ViolenceEvaluator,
)
from ._models import AzureOpenAIModelConfiguration, OpenAIModelConfiguration
from ._result import Result

__all__ = [
    "AIClient",
    "AzureCliCredential",
    "AzureOpenAIModelConfiguration",
    "BleuScoreEvaluator",
    "CoherenceEvaluator",
    "ContentSafetyEvaluator",
    "EvalpipeError",
    "Evaluator",
    "F1ScoreEvaluator",
    "FluencyEvaluator",
    "GleuScoreEvaluator",
    "GroundednessEvaluator",
    "HateUnfairnessEvaluator",
    "IncompleteError",
    "IndirectAttackEvaluator",
    "InputError",
    "IntentResolutionEvaluator",
    "MeteorScoreEvaluator",
    "OpenAIModelConfiguration",
    "PromptMetric",
    "ProtectedMaterialEvaluator",
    "QAEvaluator",
    "RelevanceEvaluator",
    "ResponseCompletenessEvaluator",
    "Result",
    "RetrievalEvaluator",
    "RougeScoreEvaluator",
    "RougeType",
    "SelfHarmEvaluator",
    "SexualEvaluator",
    "SimilarityEvaluator",
    "TaskAdherenceEvaluator",
    "ToolCallAccuracyEvaluator",
    "ViolenceEvaluator",
    "accept",
    "compare",
    "evaluate",
    "merge",
    "prompt",
    "run",
    "why",
]
