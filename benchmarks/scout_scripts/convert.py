"""convert.py TRACES FOLDER, in Scout's environment: import the benchmark's traces into a database of transcripts."""

import asyncio
import json
import sys
from pathlib import Path

from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ChatMessageUser
from inspect_ai.tool import ToolCall
from inspect_scout import Transcript, transcripts_db


def message_of(message):
    if message["role"] == "user":
        return ChatMessageUser(content=message["content"])
    if message["role"] == "tool":
        return ChatMessageTool(content=message["content"], tool_call_id=message["tool_call_id"])
    calls = [
        ToolCall(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls", [])
    ]
    return ChatMessageAssistant(content=message["content"] or "", tool_calls=calls or None)


def transcript_of(record):
    messages = [message_of(message) for message in record["messages"]]
    return Transcript(transcript_id=record["id"], task_id=record["task_id"], score=record["reward"], messages=messages)


async def main(source, folder):
    transcripts = [transcript_of(json.loads(line)) for line in Path(source).read_text().splitlines()]
    async with transcripts_db(folder) as database:
        await database.insert(transcripts)


asyncio.run(main(*sys.argv[1:]))
