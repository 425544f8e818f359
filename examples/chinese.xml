<View>
  <!-- The tall lines leave room for relation arrows. -->
  <Style>
    .sentence .lsf-richtext__container { font-size: 20px; line-height: 3; margin-top: 28px; }
  </Style>
  <Relations>
    <Relation value="临床表现"/>
    <Relation value="药物治疗"/>
    <Relation value="辅助检查"/>
    <Relation value="并发症"/>
    <Relation value="不良反应"/>
  </Relations>
  <Labels name="label" toName="text">
    <Label value="疾病" background="#ee5253"/>
    <Label value="症状" background="#f39c12"/>
    <Label value="药物" background="#2e86de"/>
    <Label value="检查" background="#10ac84"/>
  </Labels>
  <View className="sentence">
    <Text name="text" value="$text" showLabels="true"/>
  </View>
</View>
