prompts: ["{{question}}"]
providers: [file://provider.mjs]
tests: file://tests.json
defaultTest:
  assert:
    - type: javascript
      value: JSON.parse(output).at(-1).content.endsWith("refunded")
