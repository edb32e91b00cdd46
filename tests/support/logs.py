"""One exchange, as each kind of log has it."""

import csv
import json

MODEL = "openai/gpt-5.4-mini"
AT, WHEN = 1_780_000_000, "2026-05-28T20:26:40.000Z"
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
SYSTEM = {"role": "system", "content": "Find the book."}
ANSWER = {"role": "assistant", "content": "It is the one with the whale."}
REPLY = {
    "choices": [{"message": ANSWER, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 20, "completion_tokens": 7},
}


def messages(n):
    return [SYSTEM, {"role": "user", "content": f"A sea story, {n} pages. I am ada@mail.org"}]


def body(n):
    return {"model": MODEL, "messages": messages(n), "temperature": 0.5, "tools": TOOLS}


def plain(n):
    return [body(n) | {"user": "reader-1", "timestamp": WHEN, "response": REPLY}]


def pair(n):
    return [{"request": body(n) | {"user": "reader-1"}, "response": REPLY | {"created": AT}}]


def fine_tuning(n):
    return [body(n) | {"messages": [*messages(n), ANSWER | {"weight": 1}]}]


def preference(n):
    worse = ANSWER | {"content": "No idea."}
    return [{"input": body(n), "preferred_output": [ANSWER], "non_preferred_output": [worse]}]


def batch(n):
    response = {"status_code": 200, "request_id": "r", "body": REPLY | {"created": AT}}
    sent = body(n) | {"user": "reader-1"}
    return [
        {"id": f"batch_req_{n}", "custom_id": f"r-{n}", "response": response, "error": None},
        {"custom_id": f"r-{n}", "method": "POST", "url": "/v1/chat/completions", "body": sent},
    ]


def litellm(n):
    row = {"id": f"c-{n}", "trace_id": f"t-{n}", "call_type": "acompletion", "status": "success"}
    row |= {"startTime": AT, "model": MODEL, "end_user": "reader-1", "response_cost": 0.002}
    params = {"temperature": 0.5, "tools": TOOLS, "extra_body": {}, "max_retries": 2}
    return [row | {"messages": messages(n), "model_parameters": params, "response": REPLY}]


def litellm_spend(n):
    row = {"request_id": f"c-{n}", "call_type": "acompletion", "startTime": WHEN, "spend": 0.002}
    row |= {"model": MODEL, "user": "key-owner", "end_user": "reader-1", "session_id": f"s-{n}"}
    sent = body(n) | {"metadata": {"user_api_key_hash": "abc"}, "litellm_call_id": "x"}
    return [row | {"messages": {}, "proxy_server_request": sent, "response": REPLY}]


def langfuse(n):
    row = {"id": f"o-{n}", "traceId": "t", "type": "GENERATION", "startTime": WHEN, "model": MODEL}
    params = {"temperature": 0.5, "max_tokens": "Infinity", "top_p": 1, "presence_penalty": 0}
    # The application has appended the answer to the list that it sent.
    sent = {"tools": TOOLS, "messages": [*messages(n), ANSWER]}
    row |= {"modelParameters": params, "input": sent, "output": ANSWER}
    return [row | {"userId": "reader-1", "totalCost": 0.002}]


def langfuse_blob(n):
    [row] = langfuse(n)
    return [
        {"id": row["id"], "trace_id": "t", "type": "GENERATION", "user_id": "reader-1"}
        | {"start_time": "2026-05-28 20:26:40.000000", "provided_model_name": MODEL}
        | {"model_parameters": json.dumps(row["modelParameters"]), "total_cost": 0.002}
        | {"input": json.dumps(row["input"]), "output": json.dumps(ANSWER)}
    ]


def helicone(n):
    row = {"request_id": f"h-{n}", "request_created_at": WHEN, "request_user_id": "reader-1"}
    row |= {"request_path": "https://api.example/v1/chat/completions", "response_status": 200}
    return [row | {"request_body": body(n), "response_body": REPLY, "cost": 0.002}]


EXPORTS = [litellm, litellm_spend, langfuse, langfuse_blob, helicone]
SHAPES = [plain, pair, fine_tuning, preference, batch, *EXPORTS]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(
            {key: json.dumps(it) if isinstance(it, dict | list) else it for key, it in row.items()}
            for row in rows
        )
    return path
