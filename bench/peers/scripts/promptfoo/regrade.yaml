- type: javascript
  value: JSON.parse(output).every((message) => message.role !== "tool" || message.result.refundable)
