precision: model
