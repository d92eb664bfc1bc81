# A year of a UK shop's order lines: UCI Online Retail (Chen, Sain and Guo 2012).
# Put the daily files of data/retail-data/by-day from https://github.com/databricks/Spark-The-Definitive-Guide
# into data/online-retail/, beside this file.
name: online-retail
workspace: workspace/online-retail
timezone: Europe/London

sources:
  - table: events
    path: data/online-retail/*.csv
    columns:
      user_id: CustomerID
      item_id: StockCode
      time: InvoiceDate
      quantity: Quantity
      price: UnitPrice
      order_id: InvoiceNo
      country: Country

value: {horizon_days: 90}

segment: {k: auto}

detect:
  orders: {table: events}

recommend:
  n: 20
  horizon_days: 28
  # Postage, fees and bookkeeping entries have stock codes too.
  blocked: [POST, DOT, C2, M, D, S, B, BANK CHARGES, AMAZONFEE, CRUK]
