"""A session as one HTML page, for whoever has to decide whether to trust its work.

`review` gathers what the records say, `diffs` prepares the changes, and `page` writes it all out.
"""

from mini_agent.report.page import report_of

__all__ = ["report_of"]
