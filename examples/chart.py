"""Analyses a table in a sandbox, and gets a chart back, as a picture and as data.

eval "$(berth env)" && python examples/chart.py
"""

import base64
from pathlib import Path

from e2b_code_interpreter import Sandbox

ORDERS = """region,units,price
North,3,20
South,5,12
North,1,45
West,8,10
South,2,15
"""

ANALYSIS = """
import pandas as pd

orders = pd.read_csv("orders.csv")
revenue = (orders.units * orders.price).groupby(orders.region).sum()
revenue.plot.bar(title="Revenue by region", ylabel="Revenue (EUR)");
"""

with Sandbox.create(allow_internet_access=False) as sandbox:
    sandbox.files.write("orders.csv", ORDERS)
    execution = sandbox.run_code(ANALYSIS)

if execution.error:
    raise SystemExit(execution.error.traceback)
(figure,) = execution.results
assert figure.png and figure.chart
Path("revenue.png").write_bytes(base64.b64decode(figure.png))
print(f"{figure.chart.title}, saved as revenue.png")
for bar in figure.chart.elements:
    print(f"{bar.label}: {bar.value:g}")
