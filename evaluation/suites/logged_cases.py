"""Makes cases of the logged requests in a suite's files, as `samples import` reads them. Taken for
ordinary cases, they would lose their parameters and tools, and show the model its own answer."""

from collections.abc import Collection

from understudy.evaluation.inputs.logs import logged_in
from understudy.evaluation.inputs.requests import Logged, Unfit
from understudy.evaluation.inputs.rows import FileRow, plain_name
from understudy.evaluation.inputs.shapes import LogFields, Shape, page_rows, shape_of
from understudy.evaluation.scoring.cases import MISSING, OWN_FIELDS, Row, fields_in
from understudy.evaluation.suites.requests import RequestSettings
from understudy.evaluation.suites.sample_cases import observed_fields
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, objects

# With no more than these, a row is read alike as a case and as a request.
_CASES_TOO = {"model", "messages", "input", "user", "stream", "stream_options"}


def with_logs_read(
    settings: RequestSettings, known_fields: Collection[str], files: list[list[Row]]
) -> list[list[Row]]:
    """Each file's rows. A hook is given them as they are, and builds its own requests."""
    if settings.hook:
        return files
    labels = {plain_name(name.partition(".")[0]) for name in known_fields}
    listed = [[each for row in rows for each in _unpaged(row)] for rows in files]
    # By the identity of each one's fields.
    exports, own = dict[int, FileRow](), dict[int, FileRow]()
    for row in (row for rows in listed for row in rows):
        if _is_export(row):
            exports[id(row.fields)] = FileRow(row.place(), row.fields, row.is_untyped)
        elif request := _as_request(settings, labels, row):
            own[id(row.fields)] = request
    read = {id(source.fields): logged for source, logged in logged_in(own.values)}
    for source, logged in logged_in(exports.values):
        if not isinstance(logged, Logged) and logged.cause is not Unfit.NOT_CHAT:
            raise ConfigError(f"{source.place}: {logged.problem}")
        read[id(source.fields)] = logged

    def reread(row: Row) -> Row | None:
        request = own.get(id(row.fields))
        logged = read.get(id((request or row).fields))
        if isinstance(logged, Logged) and not (request and _is_alike(request, logged)):
            blanks = row.blanks if request else ()
            return Row(_case_fields(row.fields, logged), row.place, row.is_untyped, blanks=blanks)
        # A span, an embedding or a batch's answer is no case.
        return None if id(row.fields) in exports else row

    found = [[case for row in rows if (case := reread(row))] for rows in listed]
    if not any(found):
        raise ConfigError(
            f"{files[0][0].place()}: neither this row nor any other is a chat request."
        )
    return found


def _unpaged(row: Row) -> list[Row]:
    if "data" not in row.fields:
        return [row]
    page = page_rows(FileRow(row.place(), row.fields))
    if page[0].fields is row.fields:
        return [row]
    return [Row(each.fields, each.place.__str__, is_untyped=False) for each in page]


def _is_export(row: Row) -> bool:
    """A whole `request` is a case as it stands."""
    return row.get("request") is MISSING and shape_of(LogFields(row.fields)) is not Shape.PLAIN


def _as_request(settings: RequestSettings, labels: set[str], row: Row) -> FileRow | None:
    """A case may also be a request body or a line of a fine-tuning file. What the suite reads as a
    label is never a parameter."""
    template = settings.user_template
    fills_template = template is not None and (
        not (names := fields_in(template)) or any(row.get(name) is not MISSING for name in names)
    )
    has_input = row.get("input") is not MISSING
    if fills_template or row.get("request") is not MISSING:
        return None
    if has_input and (row.get("model") is MISSING or row.get("messages") is not MISSING):
        return None
    unlabelled = {
        key: value
        for key, value in row.fields.items()
        if plain_name(key) not in labels - {"messages", "input"}
    }
    # A case may have a `model` and a `text` of its own, but then has other fields too.
    sent = LogFields(unlabelled, is_untyped=row.is_untyped).request()
    if has_input and not any(isinstance(it, dict | list) for it in sent.values()):
        own = {*map(plain_name, sent), *labels, *map(plain_name, OWN_FIELDS)}
        if not own.issuperset(map(plain_name, row.fields)):
            return None
    if sent.get("tools") and not objects(sent["tools"]):
        return None
    return FileRow("", unlabelled, row.is_untyped)


def _is_alike(row: FileRow, logged: Logged) -> bool:
    sent = LogFields(row.fields, is_untyped=row.is_untyped).request()
    has_same_turns = logged.wire.turns(logged.body) == logged.wire.turns(sent)
    return has_same_turns and logged.body.keys() <= _CASES_TOO


def _case_fields(fields: JsonObject, logged: Logged) -> JsonObject:
    added = {
        "input": ["", *logged.wire.user_messages(logged.body)][-1],
        "format": logged.wire.name,
        "request": logged.body,
        "observed": observed_fields(None, logged.answer),
    } | ({"id": logged.id} if logged.id else {})
    return {key: value for key, value in fields.items() if plain_name(key) not in added} | added
