"""`alerts`: what counts as a spike of empty answers, and who is told."""

from pydantic import Field

from understudy.policies.documents import Percent, Section
from understudy.policies.schema.fields import VariableName


class AlertSettings(Section):
    normal_empty_percent: Percent | None = Field(
        None, description="The usual empty rate. By default it is learned per variant"
    )
    webhook_url_env: VariableName | None = Field(
        None, description="The variable that holds a Slack-compatible webhook's URL"
    )
