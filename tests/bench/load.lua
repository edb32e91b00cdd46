-- wrk's half of load.py. Callers start requests for a while, then wait for the last replies, so
-- every request is either a real answer or counted as lost.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } moment; int clock_gettime(int, moment *);")
local moment = ffi.new("moment")

local function now()
  ffi.C.clock_gettime(1, moment)
  return tonumber(moment.s) + tonumber(moment.ns) / 1e9
end

local threads = {}

function setup(thread)
  table.insert(threads, thread)
  thread:set("id", #threads)
end

local seconds, pause_ms, is_timed, last_word, finish, head, tail, began, sent_at
local number, replies, is_drained = 0, 0, false

function init(args)
  seconds, pause_ms, is_timed = tonumber(args[1]), tonumber(args[2]), args[3] == "True"
  last_word, finish = args[4], args[5]
  local whole = wrk.format("POST", nil, nil, io.open(args[6]):read("*a"))
  local from, to = whole:find(args[7], 1, true)
  head, tail = whole:sub(1, from - 1), whole:sub(to + 1)
  math.randomseed(id)
  started, answers, elapsed_s, times_ms, complaint = 0, 0, 0, {}, ""
end

function delay()
  began = began or now()
  if now() - began < seconds then
    started = started + 1
    return -pause_ms * math.log(1 - math.random())
  end
  if replies == started and not is_drained then
    is_drained = true
    io.write("drained\n")
    io.flush()
  end
  return 1e7
end

function request()
  number = number + 1
  local text = head .. string.format("%02x%06x", id, number) .. tail
  sent_at = now()
  return text
end

function response(status, _, body)
  local at = now()
  replies, elapsed_s, body = replies + 1, at - began, body or ""
  if status == 200 and body:find(last_word, 1, true) and body:find(finish, 1, true) then
    answers = answers + 1
    if is_timed then times_ms[answers] = (at - sent_at) * 1000 end
  else
    complaint = status .. " " .. body:sub(-300):gsub("%s", " ")
  end
end

function done(_, latency)
  for _, thread in ipairs(threads) do
    local times = thread:get("times_ms")
    print(string.format('{"started":%d,"answers":%d,"elapsed_s":%f,"times_ms":[%s],"p99_ms":%f}',
      thread:get("started"), thread:get("answers"), thread:get("elapsed_s"),
      table.concat(times, ","), latency:percentile(99) / 1000))
    if thread:get("complaint") ~= "" then print("wrong reply: " .. thread:get("complaint")) end
  end
end
