"""Finding an Azure AI project's tracking server, through the `az` command."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
from functools import cached_property

from ._errors import InputError

WORKSPACES = "Microsoft.MachineLearningServices/workspaces"
SECONDS_TO_ANSWER = 120
# On Windows `az` is a batch file, whose arguments a shell reads.
NAME = re.compile(r"\w[\w.() -]*")


class AzureCliCredential:
    """Stands for the account of `az login`. evalpipe asks `az` for tokens as it needs them."""


class AIClient:
    """An Azure AI project. `team_name`, its hub, is not needed to find it."""

    def __init__(
        self,
        credential: object = None,
        subscription_id: str = "",
        resource_group_name: str = "",
        *,
        project_name: str = "",
        team_name: str | None = None,
    ) -> None:
        self.subscription_id, self.resource_group_name = subscription_id, resource_group_name
        self.project_name, self.team_name = project_name, team_name
        for name in ("subscription_id", "resource_group_name", "project_name"):
            if not NAME.fullmatch(getattr(self, name)):
                raise InputError(f"AIClient needs a valid `{name}`; found {getattr(self, name)!r}")

    @cached_property
    def tracking_uri(self) -> str:
        """The project's MLflow address, looked up on first use."""
        failure = f"cannot look up the project `{self.project_name}`"
        program = shutil.which("az")
        if not program:
            raise InputError(f"{failure}: `az` is not installed. Install it and run `az login`")
        command = [program, "resource", "show", "--resource-type", WORKSPACES, "--name", self.project_name]
        command += ["--resource-group", self.resource_group_name, "--subscription", self.subscription_id]
        try:
            done = subprocess.run(
                [*command, "--output", "json"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=SECONDS_TO_ANSWER,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"{failure}: {error}") from None
        if done.returncode:
            raise InputError(f"{failure}: {done.stderr.decode(errors='replace').strip()}")
        try:
            return str(json.loads(done.stdout)["properties"]["mlFlowTrackingUri"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{failure}: `az` gave no tracking address for it") from None
