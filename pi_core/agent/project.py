"""The working folder, with the settings and resources that have been read for it."""

from pathlib import Path

from pi_core.extension import Extensions
from pi_core.resources.loader import ResourceOptions, Resources, load_resources
from pi_core.settings import Settings, load_settings


class Project:
    def __init__(self, cwd: Path, agent_dir: Path, settings: Settings, resource_options: ResourceOptions) -> None:
        self.cwd, self.agent_dir, self.resource_options = cwd, agent_dir, resource_options
        self.settings, self.resources = settings, Resources()

    def use_settings(self, settings: Settings) -> None:
        self.settings = settings

    def use_resources(self, resources: Resources) -> None:
        self.resources = resources

    def load(self, extensions: Extensions) -> None:
        """Read what depends on the project's trust, which is decided as the extensions load. Raises UserError."""
        # Should the rest fail, nothing stays of a project that has just lost its trust.
        self.resources = Resources()
        if extensions.project_trusted:
            self.settings = load_settings(self.agent_dir, self.cwd)
        self.resources = self.read_resources(extensions)

    def read_resources(self, extensions: Extensions) -> Resources:
        trusted, packages = extensions.project_trusted, extensions.packages
        return load_resources(self.cwd, self.agent_dir, self.settings, self.resource_options, trusted, packages)
