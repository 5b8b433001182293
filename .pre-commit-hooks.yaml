- id: ltdsl-lint
  name: ltdsl lint
  description: Check specs for look-ahead and other mistakes.
  entry: ltdsl lint
  language: python
  files: \.ltm$
- id: ltdsl-fmt
  name: ltdsl fmt
  description: Tidy the spaces and blank lines of specs.
  entry: ltdsl fmt
  language: python
  files: \.ltm$
