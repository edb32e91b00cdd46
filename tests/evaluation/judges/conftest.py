from tests.support.suites import bench  # noqa: F401
