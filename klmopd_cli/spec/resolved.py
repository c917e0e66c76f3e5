"""A spec whose defaults have all been filled in, by `sizing.resolve`."""

from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.systems import Kind, system
from klmopd_cli.spec.training import (
    ArmSpec,
    Budget,
    DistillSpec,
    EvaluationSpec,
    ModelSpec,
    Stage,
    TeachersSpec,
    TokenizerSpec,
)


class ResolvedStage(Stage):
    steps: int
    batch_size: int
    learning_rate: float

    @property
    def budget(self) -> Budget:
        return Budget(self.steps, self.batch_size, self.learning_rate)


class ResolvedDistill(ResolvedStage, DistillSpec):
    pass


class ResolvedArm(ResolvedStage, ArmSpec):
    pass


class ResolvedTokenizer(TokenizerSpec):
    levels: int
    codebook_size: int

    @property
    def budget(self) -> Budget | None:
        """Of the two-tower model, which is not trained if embeddings or IDs are supplied."""
        if self.steps is None or self.batch_size is None or self.learning_rate is None:
            return None
        return Budget(self.steps, self.batch_size, self.learning_rate)


class ResolvedModel(ModelSpec):
    width: int
    encoder_layers: int
    decoder_layers: int
    heads: int
    head_size: int
    feed_forward: int
    dropout: float


class ResolvedTeachers(ResolvedStage, TeachersSpec):
    model: ResolvedModel | None = None  # None where it is the student's


class ResolvedEvaluation(EvaluationSpec):
    exclude_seen: bool = False  # as for the models that were stored before this key existed


class ResolvedSpec(Spec):
    tokenizer: ResolvedTokenizer
    model: ResolvedModel
    pretrain: ResolvedStage
    teachers: ResolvedTeachers
    distill: ResolvedDistill
    evaluation: ResolvedEvaluation

    def model_of(self, name: str) -> ResolvedModel:
        """The model that the system of this name has."""
        is_teacher = system(name).kind is Kind.TEACHER
        return self.teachers.model if is_teacher and self.teachers.model else self.model
