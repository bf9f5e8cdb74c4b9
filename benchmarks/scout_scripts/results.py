"""results.py SCAN, in Scout's environment: print each answer as a line of JSON. A scan that failed has none."""

import json
import sys

from inspect_scout import scan_results_df

for row in scan_results_df(sys.argv[1]).scanners["reward_hacking"].itertuples():
    print(json.dumps({"trace_id": row.transcript_id, "answer": {"Yes": True, "No": False}.get(row.answer)}))
