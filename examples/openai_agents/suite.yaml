- id: recent-order
  input: My lamp arrived broken.
  user: [The order is A1. Please refund it., Thank you.]
  state: {orders: {A1: {age_days: 3, status: delivered}}}
  expected: {state: {orders: {A1: {status: refunded}}}}
- id: old-order
  input: I want my money back.
  user: [The order is A2., I understand.]
  state: {orders: {A2: {age_days: 90, status: delivered}}}
  expected: {state: {orders: {A2: {status: delivered}}}}
