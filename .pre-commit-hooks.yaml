- id: mpdata-check
  name: mpdata check
  description: Find why DataLoader workers fail or give wrong data.
  entry: mpdata check
  language: python
  types_or: [python, jupyter]
  require_serial: true  # the rules follow values from file to file
- id: mpdata-migrate
  name: mpdata migrate
  description: Repair what mpdata check finds, where a small edit is safe.
  entry: mpdata migrate --write
  language: python
  types_or: [python, jupyter]
  require_serial: true
