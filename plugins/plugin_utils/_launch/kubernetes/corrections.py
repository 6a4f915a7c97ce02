"""Turn the corrections of a job's commands into changes of its containers' variables, commands and arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from ....module_utils._common.redaction import redact, redact_argv
from ..._cluster.controllers.batch import COMPLETION_INDEX
from ..._cluster.job_pods import JobPod
from ..._common.text import grouped, join_names, unique
from ..._config.manifest import Manifest
from ..._config.objects import Object, field_of
from ..._config.strategic_merge import merge
from ..._findings.finding import Step
from ..edits.changes import Change, changes
from ..edits.own_values import loop_expression
from ..edits.script_edits import ScriptEditor
from ..edits.source import source_of
from ..launchers.launcher import Launcher
from ..process import Process
from ..words import is_known, quoted, unknown, variable, with_references
from .containers import REFERENCE, Container, words_of
from .reading import COMMAND, script_index
from .steps import can_patch, context_of, place_of
from .view import PodsView

_MAX_PATCH = 2000
_SETUP = re.compile(r"(export +)?\w+=\S*|(cd|set|ulimit) [^#]*|")
# A key under a name that does not show it to be one, or the credentials of a download.
_MAY_BE_SECRET = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)[A-Za-z\d]{32}|\b(curl|wget)\s")
_HOW_TO_NUMBER = {
    "PyTorchJob": "A PyTorchJob's pods get RANK and PET_NODE_RANK only if you make one of the workers its Master.",
    "Job": "With `completionMode: Indexed`, a Job's pods get JOB_COMPLETION_INDEX.",
    "JobSet": "A fieldRef gives a pod its Job's index, from the label jobset.sigs.k8s.io/job-global-index.",
    "StatefulSet": "A fieldRef gives a pod its index, from the label apps.kubernetes.io/pod-index.",
}
_INDEX_FIELD = f"metadata.annotations['{COMPLETION_INDEX}']"
_OWN_INDEX = {"value": None, "valueFrom": {"fieldRef": {"fieldPath": _INDEX_FIELD}}}
_MASTER_VARIABLES = ("MASTER_ADDR", "PET_MASTER_ADDR")


def _has_other_commands(script: str) -> bool:
    """Return whether a script does more than set up and launch. A patch repeats it, with any `wandb login KEY`."""
    commands = re.split(r"\n|;|&&|\||\s(?=#)", script.replace("\\\n", " "))
    return len([text for text in commands if not _SETUP.fullmatch(text.strip())]) > 1


class Corrections:
    """The changes that the rules have made to one job's commands."""

    def __init__(self, view: PodsView, job: Launcher) -> None:
        inner = getattr(job, "inner", None)
        self._view, self._job = view, job
        self._of_inner = changes(inner.GRAMMAR, inner.corrected) if inner else []
        self.changes = changes(job.GRAMMAR, job.corrected)
        by_role = grouped((view.pods[process.host].template.role, process) for process in job.processes)
        self._examples = [processes[0] for processes in by_role.values()]
        self._pods = [view.pods[process.host] for process in self._examples]

    @property
    def may_be_set_elsewhere(self) -> bool:
        """Whether they only add settings that a variable could also give."""
        given = self._container(self._examples[0]).variables
        return all(
            not item.old
            and (item.kind == "variable" or self._job.NAME == "torchrun")
            and self._variable_of(item) not in given
            for item in self.changes
        )

    def _container(self, process: Process) -> Container:
        return self._view.containers[process.host]

    def _value(self, change: Change) -> str | None:
        """Return the new value, with an unknown part where a pod's variables give it, or None if nothing does."""
        if not change.is_uniform:
            expression = loop_expression(change)
            return expression and unknown(expression)
        process, setting = next(iter(change.new.items()))
        container, value = self._container(process), setting.value if setting else ""
        # The controller's name for the master stays right when the job is renamed.
        for name in (name for name in _MASTER_VARIABLES if name in container.pod.set_by_controller):
            value = value.replace(container.variables[name], variable(name))
        return value

    def _variable_of(self, change: Change) -> str | None:
        """Return the variable that gives a setting its whole value, if one does."""
        container = self._container(self._examples[0])
        if change.kind == "variable":
            return change.name
        if not change.old:
            name = "PET_" + change.name.upper().replace("-", "_")
            return name if self._job.NAME == "torchrun" and name in container.variables else None
        pattern = rf'{re.escape(change.old.spelling)}[ =]"?\$[({{]?(\w+)[)}}]?"?(?!\S)'
        found = re.search(pattern, " ".join((*container.words, *container.files.values())))
        # The pod's own name or address has other uses, so the variable has to stay.
        if not found or found[1] in container.of_pod:
            return None
        return found[1] if container.variables.get(found[1]) == change.old.value else None

    def _field_of(self, change: Change) -> str:
        """Return the job's own field from which the controller takes a setting, if there is one."""
        return self._pods[0].set_by_controller.get(self._variable_of(change) or "", "") if change.is_uniform else ""

    def _env_item(self, change: Change) -> Object | None:
        """Return the item of `env` that makes a change, if one can."""
        name, setting = self._variable_of(change), next(iter(change.new.values()))
        if not name or name in self._pods[0].set_by_controller:
            return None
        if change.is_uniform:
            return {"name": name, "value": setting.value} if setting and is_known(setting.value) else None
        return {"name": name, **_OWN_INDEX} if loop_expression(change) == "$JOB_COMPLETION_INDEX" else None

    def _edited_script(self, process: Process, index: int, own: list[Change]) -> list[str] | None:
        words, source = list(self._container(process).words), source_of(process)
        if not source or _has_other_commands(words[index]):
            return None
        varying = {change.name: change for change in own if not change.is_uniform}
        lines = words[index].split("\n")
        for edit in sorted(ScriptEditor(source, process, own, None, varying).edits(), reverse=True):
            at = edit.line.number - 1
            if (
                not edit.safe
                or edit.line.file != COMMAND
                or edit.line.text not in words[index].split("\n")[at : at + 1]
            ):
                return None
            lines[at] = lines[at][: edit.span.start] + edit.replacement + lines[at][edit.span.end :]
        return [*words[:index], "\n".join(lines), *words[index + 1 :]]

    def _edited_words(self, process: Process, own: list[Change]) -> list[str] | None:
        """Return a command that has no shell with the changes. It gets one if a value has to be calculated."""
        container, grammar = self._container(process), self._job.GRAMMAR

        def marked(found: re.Match[str]) -> str:
            return "$" if found[1] is None else variable(found[1]) if found[1] in container.variables else found[0]

        words = [REFERENCE.sub(marked, word) for word in container.words]
        start, assignments = len(words) - len(process.argv), []
        if process.origin.lines or start < 0 or any("$$" in word for word in container.words):
            return None
        edited = replace(process, argv=tuple(words[start:]))
        for change in own:
            new, value = next(filter(None, change.new.values()), None), self._value(change)
            if value is None or (change.kind == "variable" and not new):
                return None
            if change.kind == "variable":
                assignments.append(f"{change.name}={value}")
            elif new and change.old and new.spelling != change.old.spelling:
                edited = grammar.with_spelling(edited, change.old.spelling, new.spelling)
            else:
                edited = grammar.with_option(edited, change.name, value if new else None)
        words = [*words[:start], *["env"] * bool(assignments), *assignments, *edited.argv]
        if any("$((" in quoted(word) for word in words):
            return ["/bin/sh", "-c", "exec " + " ".join(map(quoted, words))]
        return list(map(with_references, words))

    def _container_patch(self, process: Process, by_variables: bool) -> Object | None:
        container = self._container(process)
        own = [change for change in self.changes if not self._field_of(change)]
        items = [self._env_item(change) if by_variables else None for change in own]
        patch: Object = {"env": list(filter(None, items))} if any(items) else {}
        if not (rest := [change for change, item in zip(own, items, strict=True) if not item]):
            return patch
        index = script_index(container.words)
        words = self._edited_script(process, index, rest) if index else self._edited_words(process, rest)
        command = words_of(container.pod.container, "command")
        if not (words and command) or list(redact_argv(words)) != words or any(map(_MAY_BE_SECRET.search, words)):
            return None
        if words[: len(command)] == command and container.pod.container.get("args"):
            return patch | {"args": words[len(command) :]}
        return patch | {"command": words} | ({"args": None} if container.pod.container.get("args") else {})

    def _patched(self, patch: Object) -> Manifest:
        manifest, roles = self._view.manifest, {pod.template.role: pod for pod in self._pods}
        templates = (
            replace(
                item, spec=merge(item.spec, {"containers": [{"name": roles[item.role].container["name"], **patch}]})
            )
            if item.role in roles
            else item
            for item in manifest.templates
        )
        return replace(manifest, templates=tuple(templates))

    def _patch(self, works: Callable[[Manifest], bool]) -> Object | None:
        """Return a patch of the container that suits all the training templates, and that is seen to work."""
        manifest = self._view.manifest
        is_everywhere = {pod.template.role for pod in self._pods} == {item.role for item in manifest.training_templates}
        if not (is_everywhere and can_patch(manifest, self._pods)) or manifest.kind == "TrainJob" or self._of_inner:
            return None
        for by_variables in (True, False):
            first, *others = (self._container_patch(process, by_variables) for process in self._examples)
            is_shared = all(other == first for other in others)
            if first and is_shared and len(json.dumps(first)) < _MAX_PATCH and works(self._patched(first)):
                return first
        return None

    def _advice(self, change: Change) -> str:
        new, value = next(filter(None, change.new.values()), None), self._value(change)
        if not new or value is None:
            return str(change)
        if change.kind == "variable" and not change.is_uniform and self._env_item(change):
            return f"the pod's index as {change.name}, by a fieldRef to `{_INDEX_FIELD}`"
        if self._examples[0].origin.lines or "$((" in quoted(value):
            text = value and quoted(new.value if change.is_uniform else value)
        else:
            text = with_references(value)
        is_assignment = text and change.name.startswith("x ")
        return f"`{new.spelling}={text}`" if is_assignment else f"`{change.format(new.spelling, text)}`"

    def _place(self, pods: list[JobPod]) -> str:
        if files := [line.file for line in self._examples[0].origin.lines[-1:] if line.file != COMMAND]:
            return f"the ConfigMap's script {files[0]}"
        trainer = field_of(self._view.manifest.job, "spec.trainer", dict)
        keys = [f"spec.trainer.{key}" for key in ("command", "args") if key in trainer]
        return (
            " or ".join(keys) or f"the command of {join_names(unique(pod.template.role for pod in pods)) or 'the pods'}"
        )

    def steps(self, works: Callable[[Manifest], bool]) -> Iterator[Step]:
        """Yield the steps that make the changes. `works` says whether a changed manifest needs no correction."""
        fields = {field: change for change in self.changes if (field := self._field_of(change))}
        for field, change in fields.items():
            setting = next(iter(change.new.values()))
            value = setting.value if setting else ""
            value = value.rpartition(":")[0] if field.endswith("rdzvHost") else value
            yield Step(f"Set {field} to {json.dumps(value) if field == 'spec.nprocPerNode' else value}.")
        if not (own := [change for change in (*self.changes, *self._of_inner) if change not in fields.values()]):
            return
        advice = redact(join_names(list(map(self._advice, own)), most=len(own)))
        if not fields and (patch := self._patch(works)):
            yield context_of(self._pods[0]).patch(f"Use {advice}.", patch)
            return
        has_shell = self._examples[0].origin.lines or "$((" not in advice
        shell = "" if has_shell else " Start it with `sh -c`, since Kubernetes does not calculate."
        place = place_of(self._pods) if all(change.kind == "variable" for change in own) else self._place(self._pods)
        has_no_index = (
            any(self._value(change) is None for change in own) and "RANK" not in self._pods[0].set_by_controller
        )
        hint = _HOW_TO_NUMBER.get(self._view.manifest.kind, "") if has_no_index else ""
        yield Step(f"In {place}, use {advice}.{shell} {hint}".rstrip())
